//! A stored plan: a binary header with a checksum, then the description as JSON.

use crate::description::PlanDescription;
use offramp_base::error::Result;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: [u8; 8] = *b"OFRPPLAN";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 24;
const MAX_STORED_BYTES: usize = 1 << 30;

fn check_stored_size(size: usize) -> Result<()> {
    if size > MAX_STORED_BYTES {
        bail!(InvalidArgument: "the stored plan has {size} bytes, and the limit is {MAX_STORED_BYTES}");
    }
    Ok(())
}

/// The stored form of a plan whose JSON is `body`.
pub fn add_header(body: &[u8]) -> Result<Vec<u8>> {
    check_stored_size(HEADER_BYTES + body.len())?;
    let (length, checksum) = (body.len() as u32, xxh3_64(body));
    Ok([&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes(), body].concat())
}

/// `plan` must have no [`Source::Device`](crate::Source::Device).
pub fn encode_plan(plan: &PlanDescription) -> Result<Vec<u8>> {
    add_header(&serde_json::to_vec(plan).map_err(|cause| error!(InvalidArgument: "{cause}"))?)
}

/// The result has passed [`PlanDescription::validate_plan`].
pub fn decode_plan(bytes: &[u8]) -> Result<PlanDescription> {
    check_stored_size(bytes.len())?;
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        bail!(InvalidArgument: "the bytes are not a stored plan: they do not begin with \"OFRPPLAN\"");
    }
    let Some((header, body)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
        bail!(InvalidArgument:
            "the stored plan is truncated: it has {} bytes, and its header alone has {HEADER_BYTES}",
            bytes.len()
        );
    };
    let read_word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
    let (version, length) = (read_word(2), read_word(3) as usize);
    if version != VERSION {
        bail!(Unsupported: "the stored plan has version {version}, and this library reads version {VERSION}");
    }
    if length != body.len() {
        let fault = if length > body.len() { "is truncated" } else { "has trailing bytes" };
        bail!(InvalidArgument:
            "the stored plan {fault}: it has {} bytes, and its header says {}",
            bytes.len(), HEADER_BYTES + length
        );
    }
    if header[16..] != xxh3_64(body).to_le_bytes() {
        bail!(InvalidArgument: "the stored plan is damaged: its checksum does not match");
    }
    let plan: PlanDescription = serde_json::from_slice(body)
        .map_err(|cause| error!(InvalidArgument: "the stored plan is malformed: {cause}"))?;
    plan.validate_plan().map(|()| plan)
}
