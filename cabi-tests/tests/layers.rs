//! Each layer of the library uses only the layers below it, and no directory has an import cycle.

use cabi_tests::paths;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `src/`, from the top down.
const LAYERS: [&str; 11] =
    ["export", "tools", "runtime", "launch", "mapping", "device", "backend", "event", "os", "config", "error"];

/// A module's path from its crate's root, and its source without comments.
type Modules = BTreeMap<Vec<String>, String>;

fn read_modules(directory: &Path, prefix: &[String], modules: &mut Modules) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_directory_root = ["mod", "lib", "main"].contains(&name);
        let module = if is_directory_root { prefix.to_vec() } else { [prefix, &[name.into()]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension() == Some("rs".as_ref()) {
            let source = fs::read_to_string(&path).unwrap();
            assert!(!source.contains("#[path"), "{} includes a file: share it through crates/", path.display());
            // In an inline test module, `super` means the file itself.
            let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            modules.insert(
                module,
                code.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" "),
            );
        }
    }
}

/// Expands the path tree at the start of `text`, such as `a::{b, c::d}`, and returns the text after it.
fn expand_path<'a>(text: &'a str, mut prefix: Vec<String>, paths: &mut Vec<Vec<String>>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.trim_start().starts_with('}') {
            rest = expand_path(rest, prefix.clone(), paths);
            rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',');
        }
        return &rest.trim_start()[1..];
    }
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "crate" => prefix.clear(),
        "super" => _ = prefix.pop(),
        _ => prefix.push(name.into()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => expand_path(rest, prefix, paths),
        None => {
            paths.push(prefix);
            rest
        }
    }
}

/// The absolute form of each path in `module` that begins with one of `starts`, after the first `skip` bytes of it.
fn list_paths(modules: &Modules, module: &[String], starts: &[&str], skip: usize) -> Vec<Vec<String>> {
    let (source, mut paths) = (&modules[module], Vec::new());
    for (index, _) in starts.iter().flat_map(|start| source.match_indices(start)) {
        if !source[..index].ends_with("::") {
            expand_path(&source[index + skip..], module.to_vec(), &mut paths);
        }
    }
    paths
}

/// The modules that `module` uses. A name that a parent imports from its child counts as that child's.
fn list_dependencies(modules: &Modules, module: &[String]) -> BTreeSet<Vec<String>> {
    let resolve = |path: Vec<String>| {
        let length = (0..=path.len()).rfind(|&length| modules.contains_key(&path[..length])).unwrap();
        let imports = list_paths(modules, &path[..length], &["use "], "use ".len());
        let is_source = |import: &Vec<String>| import.starts_with(&path[..length]) && import.last() == path.get(length);
        let child = imports.into_iter().find(is_source).map(|import| import[..=length].to_vec());
        child.filter(|child| modules.contains_key(child)).unwrap_or_else(|| path[..length].to_vec())
    };
    list_paths(modules, module, &["crate::", "super::"], 0).into_iter().map(resolve).collect()
}

/// Pairs of sibling modules of which the first, or a module inside it, uses the second.
fn list_sibling_edges(source_directory: &Path) -> BTreeSet<(String, String)> {
    let (mut modules, mut edges) = (Modules::new(), BTreeSet::new());
    read_modules(source_directory, &[], &mut modules);
    for module in modules.keys() {
        for dependency in list_dependencies(&modules, module) {
            if let Some(depth) = module.iter().zip(&dependency).position(|(a, b)| a != b) {
                edges.insert((module[..=depth].join("::"), dependency[..=depth].join("::")));
            }
        }
    }
    edges
}

#[test]
fn each_layer_uses_only_lower_layers() {
    let get_depth =
        |name: &str| LAYERS.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is no layer"));
    let edges = list_sibling_edges(&paths::get_repository_root().join("src"));
    assert!(edges.contains(&("mapping".into(), "device".into())), "the imports were not parsed");
    for (user, used) in edges.iter().filter(|(user, _)| !user.contains("::")) {
        assert!(get_depth(user) < get_depth(used), "{user} uses {used}, which is above it");
    }
}

#[test]
fn no_directory_has_an_import_cycle() {
    let root = paths::get_repository_root();
    let crates = fs::read_dir(root.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let packages: Vec<PathBuf> = crates.chain([root.into(), root.join("cli")]).collect();
    let mut cycles = Vec::new();
    for package in packages {
        let mut edges = list_sibling_edges(&package.join("src"));
        // An edge can be on a cycle only if another edge leads to its start and another leaves its end.
        while let Some(edge) =
            edges.iter().find(|(user, used)| edges.iter().all(|e| e.1 != *user) || edges.iter().all(|e| e.0 != *used))
        {
            edges.remove(&edge.clone());
        }
        cycles.extend(edges.iter().map(|(user, used)| format!("{}: {user} uses {used}", package.display())));
    }
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}
