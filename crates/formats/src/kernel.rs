//! How every command prints a kernel's name, and how a user selects a kernel.

use std::path::Path;

/// The unqualified form of a Fortran symbol, the qualified form of a C++ one without its parameters, or else `symbol`.
pub fn demangle_function(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let demangled = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    // flang converts names to lower case, and puts a capital letter before each enclosing scope.
    let fortran = || symbol.strip_prefix("_Q")?.rsplit(char::is_uppercase).next().map(String::from);
    demangled.or_else(fortran).unwrap_or_else(|| symbol.into())
}

/// The function and line in a target region's symbol, such as `__omp_offloading_fe00_98dba5_main_l3`.
pub fn parse_region_symbol(symbol: &str) -> Option<(String, u32)> {
    let (function, line) = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((demangle_function(function), line.split('_').next()?.parse().ok()?))
}

/// `function():line` for a target region, and the demangled symbol for another kernel.
pub fn format_kernel_name(symbol: &str) -> String {
    parse_region_symbol(symbol)
        .map_or_else(|| demangle_function(symbol), |(function, line)| format!("{function}():{line}"))
}

/// Whether `selector` names the kernel `symbol`, whose source file is `file` if the program was built with `-g`.
///
/// A selector is `file:line`, `function`, `function:line`, or any part of the symbol.
pub fn matches_kernel(selector: &str, symbol: &str, file: Option<&str>) -> bool {
    let selector = selector.trim();
    if symbol.contains(selector) {
        return true;
    }
    let region = parse_region_symbol(symbol);
    let function = region.as_ref().map_or_else(|| demangle_function(symbol), |(function, _)| function.clone());
    let matches_function = |name: &str| {
        let name = name.strip_suffix("()").unwrap_or(name);
        function.strip_suffix(name).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
            || (symbol.contains("__Q") && function.eq_ignore_ascii_case(name))
    };
    let matches_file = |name: &str| {
        let name = Path::new(name.trim_start_matches("./"));
        match file.map(|file| Path::new(file.trim_start_matches("./"))) {
            Some(file) if file.extension().is_some() => file.ends_with(name) || name.ends_with(file),
            _ => name.extension().is_some(),
        }
    };
    let parts = selector.rsplit_once(", line ").or_else(|| selector.rsplit_once(':'));
    match parts.and_then(|(name, line)| Some((name, line.trim().parse::<u32>().ok()?))) {
        Some((name, line)) => {
            region.as_ref().is_some_and(|region| region.1 == line) && (matches_function(name) || matches_file(name))
        }
        None => matches_function(selector),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_printed_form_selects_the_kernel() {
        let symbol = "__omp_offloading_fe00_51003c__ZN6solver5Field5scaleEl_l25";
        assert_eq!(format_kernel_name(symbol), "solver::Field::scale():25");
        let matches = |selector| matches_kernel(selector, symbol, Some("src/field.cpp"));
        for selector in [symbol, "_l25", "field.cpp:25", "./src/field.cpp:25", "/work/src/field.cpp:25 "] {
            assert!(matches(selector), "{selector}");
        }
        for selector in ["solver::Field::scale():25", "Field::scale", "scale:25", "solver::Field::scale, line 25"] {
            assert!(matches(selector), "{selector}");
        }
        for selector in ["field.cpp:2", "yield.cpp:25", "ield.cpp:25", "ield::scale", "other:25"] {
            assert!(!matches(selector), "{selector}");
        }
        assert!(matches_kernel("RELAX:7", "__omp_offloading_1_2__QMgridPrelax_l7", None));
        assert!(matches_kernel("grid.f90:7", "__omp_offloading_1_2__QMgridPrelax_l7", Some("FIRModule")));
    }
}
