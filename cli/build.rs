//! `cargo install` copies nothing but executables, so for it the library is built here and carried inside the command.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    let out = PathBuf::from(variable("OUT_DIR"));
    let bundle = out.join("bundled-library");
    println!("cargo:rerun-if-changed=build.rs");

    // Cargo leaves this file in the checkouts that it makes for `--git`.
    if env::var_os("CARGO_FEATURE_BUNDLED").is_none() && !workspace.join(".cargo-ok").exists() {
        return fs::write(bundle, []).expect("OUT_DIR is writable");
    }
    for input in ["src", "crates", "build.rs", "Cargo.toml", "Cargo.lock"] {
        println!("cargo:rerun-if-changed=../{input}");
    }
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--locked", "--package", "offramp", "--target"]).arg(variable("TARGET"));
    let status = cargo.arg("--target-dir").arg(&out).current_dir(workspace).status().expect("cargo can be started");
    assert!(status.success(), "the library did not build");
    fs::copy(out.join(variable("TARGET")).join("release/libomptarget.so"), bundle).expect("cargo built the library");
}
