//! A folder to serve, with a secret beside it and links to both.
#![allow(dead_code, reason = "the fuzz target uses only a part")]

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use shunt_http::Files;
use tempfile::TempDir;

pub const SECRET: &[u8] = b"\x01 from outside the folder";
/// Of each file that a site starts with.
pub const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
/// The length of `/big`, which is too much for the cache.
pub const BIG: usize = 70_000;

pub struct Site {
    pub root: PathBuf,
    parent: TempDir,
}

/// A shift by a power of two shows.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

impl Site {
    pub fn new() -> Self {
        let parent = TempDir::new().expect("a temporary folder");
        let site = Self { root: parent.path().join("root"), parent };
        site.fill().expect("the folder is writable");
        site
    }

    pub fn files(&self) -> Files {
        Files::open(&self.root).expect("the folder exists")
    }

    fn fill(&self) -> io::Result<()> {
        for folder in ["docs", "bare", "leaky", "odd/index.html", "\\host", "a\r\nb"] {
            fs::create_dir_all(self.root.join(folder))?;
        }
        let files: [(&[u8], &[u8]); _] = [
            (b"../secret", SECRET),
            (b"index.html", b"home"),
            (b"docs/index.html", b"docs"),
            (b"a.txt", b"0123456789"),
            (b"b.PNG", b"image"),
            (b"empty", b""),
            (b"a b+c", b"spaced"),
            (b"caf\xe9", b"latin"),
            ("café".as_bytes(), b"unicode"),
            (b"big", &pattern(BIG)),
        ];
        let modified = httpdate::parse_http_date(MODIFIED).map_err(io::Error::other)?;
        for (name, content) in files {
            let mut file = File::create(self.root.join(OsStr::from_bytes(name)))?;
            file.write_all(content)?;
            file.set_modified(modified)?;
        }
        for (name, target) in [
            ("inside", "a.txt"),
            ("docs/up", "../a.txt"),
            ("manual", "docs"),
            ("out", "../secret"),
            ("parent", ".."),
            ("leaky/index.html", "../../secret"),
            ("loop", "loop"),
        ] {
            symlink(target, self.root.join(name))?;
        }
        symlink(self.parent.path().join("secret"), self.root.join("absolute"))
    }
}
