//! With the `bundle` feature, gathers what the wheel holds beside the extension: `bin/tune`, a libLLVM
//! in `lib/`, and its notices. maturin takes them from `OUT_DIR`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "bundle") {
        return Ok(());
    }
    if env::var("HOST")? != env::var("TARGET")? {
        return Err(
            "the wheel takes this toolchain's libLLVM, so build it on its own architecture".into(),
        );
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let bundle = out.join("bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    install_command(&bundle)?;

    let sysroot = Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    let sysroot = PathBuf::from(String::from_utf8(sysroot)?.trim());
    let mut names = fs::read_dir(sysroot.join("lib"))?.flatten().map(|entry| entry.file_name());
    let llvm = names.find(|name| name.to_string_lossy().starts_with("libLLVM.so."));
    let llvm =
        llvm.ok_or("this Rust has no libLLVM for the wheel to hold; use rustup's toolchain")?;
    copy(&sysroot.join("lib").join(&llvm), &bundle.join("lib").join(&llvm))?;
    // Rust's notices cover its build of LLVM.
    copy(
        &sysroot.join("share/doc/rust/COPYRIGHT.html"),
        &bundle.join("lib/COPYRIGHT-rust-and-llvm.html"),
    )
}

/// maturin builds an extension or a program, but not both.
fn install_command(bundle: &Path) -> Result<()> {
    for sources in ["Cargo.toml", "Cargo.lock", "src", "crates"] {
        println!("cargo::rerun-if-changed=../../{sources}");
    }
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["install", "--locked", "--no-track", "--path", "../..", "--root"]).arg(bundle);
    // Under `maturin build --release`, the Cargo that runs this script holds that folder's lock.
    if bundle.iter().any(|part| part == "release") {
        cargo.arg("--target-dir").arg(bundle.with_file_name("target"));
    }
    cargo.status()?.success().then_some(()).ok_or("the `tune` command did not build".into())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    println!("cargo::rerun-if-changed={}", from.display());
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).map_err(|cause| format!("{}: {cause}", from.display()).into())
}
