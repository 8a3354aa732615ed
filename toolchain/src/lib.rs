//! What the crates' build scripts call to compile BPF and to generate Rust types from its headers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bindgen::callbacks::{DeriveInfo, ParseCallbacks, TypeKind};

/// Compiles `source` to the object `name` in `OUT_DIR`.
pub fn compile(source: &str, name: &str) -> Result<PathBuf> {
    let object = out_dir()?.join(name);
    let depfile = object.with_extension("d");
    let big_endian = env::var("CARGO_CFG_TARGET_ENDIAN").is_ok_and(|endian| endian == "big");
    let output = Command::new(clang()?)
        .arg(if big_endian { "--target=bpfeb" } else { "--target=bpfel" })
        // The NFP's JIT mistranslates v4 instructions.
        .args(["-mcpu=v3", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing"])
        .args(["-fno-stack-protector", "-ffreestanding"])
        .arg(format!("-fdebug-prefix-map={}=.", workspace().display()))
        .args(include_flags()?)
        .args(["-MD", "-MF"])
        .arg(&depfile)
        .args(["-c", source, "-o"])
        .arg(&object)
        .output()?;
    ensure!(output.status.success(), "{source}:\n{}", String::from_utf8_lossy(&output.stderr));

    let generated = out_dir()?;
    let inputs = fs::read_to_string(depfile)?.replace("\\\n", " ").replace("\\ ", "\0");
    for input in inputs.split_whitespace().skip(1).map(|path| path.replace('\0', " ")) {
        if !Path::new(&input).starts_with(&generated) {
            println!("cargo::rerun-if-changed={input}");
        }
    }
    Ok(object)
}

/// Joins `object` and the NIC's `firmware` into the object `name` in `OUT_DIR`.
pub fn link(object: &Path, firmware: &[u8], name: &str) -> Result<()> {
    let copy = out_dir()?.join("firmware.bpf.o");
    fs::write(&copy, firmware)?;
    let mut linker = libbpf_rs::Linker::new(out_dir()?.join(name))?;
    for object in [object, &copy] {
        linker.add_file(object).with_context(|| format!("cannot link {}", object.display()))?;
    }
    Ok(linker.link()?)
}

/// Writes the types and constants of `header`, and of the folder of its name, to `abi.rs` in `OUT_DIR`.
///
/// Every struct derives `Pod`, so one with implicit padding does not compile.
pub fn generate_abi(header: &str) -> Result<()> {
    bindgen::builder()
        .header(header)
        .clang_arg(format!("-I{}", workspace().display()))
        .allowlist_file(format!(".*{}(/.*)?\\.h", header.trim_end_matches(".h")))
        .prepend_enum_name(false)
        .derive_partialeq(true)
        .derive_eq(true)
        .derive_partialord(true)
        .derive_ord(true)
        .layout_tests(false)
        .parse_callbacks(Box::new(PlainData))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(out_dir()?.join("abi.rs"))?;
    Ok(())
}

fn out_dir() -> Result<PathBuf> {
    env::var_os("OUT_DIR").map(PathBuf::from).context("OUT_DIR is set only for build scripts")
}

#[derive(Debug)]
struct PlainData;

impl ParseCallbacks for PlainData {
    fn add_derives(&self, info: &DeriveInfo<'_>) -> Vec<String> {
        match info.kind {
            TypeKind::Struct => vec!["bytemuck::Pod".into(), "bytemuck::Zeroable".into()],
            _ => Vec::new(),
        }
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new(".."))
}

fn clang() -> Result<String> {
    println!("cargo::rerun-if-env-changed=CLANG");
    env::var("CLANG")
        .into_iter()
        .chain(["clang-19".into(), "clang".into()])
        .find(|name| Command::new(name).arg("--version").output().is_ok())
        .context("no clang found: install clang-19, or name the compiler in CLANG")
}

fn include_flags() -> Result<Vec<String>> {
    // The headers of the libbpf that gets linked, not whichever the system has.
    let vendored = out_dir()?.join("include");
    fs::create_dir_all(vendored.join("bpf"))?;
    for (name, text) in libbpf_rs::libbpf_sys::API_HEADERS {
        fs::write(vendored.join("bpf").join(name), text)?;
    }
    Ok(vec![
        format!("-I{}", workspace().display()),
        format!("-isystem{}", vendored.display()),
        // Debian keeps asm/types.h in a folder that clang does not search for BPF.
        format!("-idirafter/usr/include/{}-linux-gnu", env::consts::ARCH),
    ])
}
