//! The part of the program that is checked without a time budget.

use offramp_formats::finding::{THOROUGH_VARIABLE, ThoroughScope, is_path_suffix};
use std::sync::LazyLock;

static SCOPE: LazyLock<ThoroughScope> = LazyLock::new(|| {
    std::env::var(THOROUGH_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
});

pub fn includes_everything() -> bool {
    SCOPE.includes_everything
}

/// Whether single kernels or variables were selected.
pub fn has_selection() -> bool {
    !SCOPE.kernels.is_empty() || !SCOPE.variables.is_empty()
}

pub fn has_selected_variables() -> bool {
    !SCOPE.variables.is_empty()
}

/// The patterns that select the list item `text`. `u` selects `u[0:n]`, `u.rows[0:n]` and `grid->u[0:n]`.
pub fn match_variable(text: &str) -> impl Iterator<Item = &'static str> {
    SCOPE.variables.iter().map(String::as_str).filter(move |pattern| {
        let path = text.split('[').next().unwrap_or_default();
        let mut names = path.split(['.', '-', '>', '%']).chain([path, text]);
        names.any(|name| name.eq_ignore_ascii_case(pattern))
    })
}

/// The patterns `FUNCTION`, `FILE` or `FILE:LINE` that select a kernel.
pub fn match_kernel(symbol: &str, file: &str, function: &str, line: u32) -> Vec<&'static str> {
    let is_match = |pattern: &&str| {
        let mut parts = pattern.split(':');
        let (name, pattern_line) = (parts.next().unwrap_or_default(), parts.next().and_then(|line| line.parse().ok()));
        // The symbol ends in the mangled name of the function and the line, also without `-g`.
        let is_in_symbol = ["_", "P"].iter().any(|prefix| symbol.contains(&format!("{prefix}{name}_l")))
            || symbol.contains(&format!("{}{name}", name.len()));
        let is_named = is_path_suffix(name, file) || function.eq_ignore_ascii_case(name) || is_in_symbol;
        is_named
            && pattern_line.is_none_or(|expected: u32| expected == line || symbol.ends_with(&format!("_l{expected}")))
    };
    SCOPE.kernels.iter().map(String::as_str).filter(is_match).collect()
}
