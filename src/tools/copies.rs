//! Pairs `Copy` events with the event that ends them.

use crate::event::Event;

/// Whether `event` ends every pending copy. A copy of only attached pointers moves no bytes, and gets no `Copied`.
pub fn ends_all_copies(event: &Event) -> bool {
    matches!(event, Event::Launch(_) | Event::Unmapping(_) | Event::End)
}

/// Removes the copies that one `Copied` ends. An update emits both directions together, and runs its uploads first.
pub fn take_completed_copies<T>(pending: &mut Vec<T>, is_upload: fn(&T) -> bool) -> impl Iterator<Item = T> {
    let has_uploads = pending.iter().any(is_upload);
    pending.extract_if(.., move |copy| is_upload(copy) || !has_uploads)
}
