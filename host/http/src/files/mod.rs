//! The handler that serves a folder.

mod cache;
mod conditions;
mod document;
mod folder;
mod name;

use std::io;
use std::path::Path;

use self::cache::Cache;
use self::document::Document;
use self::folder::{Entry, Folder};
use self::name::Name;
use crate::{Handler, Micros, Request, Response, Status};

/// Serves the regular files in and below a folder. One for each thread.
///
/// Files of up to 64 KiB are answered from memory, so a change to one can take a second to show.
pub struct Files {
    folder: Folder,
    cache: Cache,
}

impl Files {
    /// The folder stays the same one if `root` is later renamed or replaced.
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { folder: Folder::open(root)?, cache: Cache::default() })
    }

    fn look_up(&mut self, path: &str, request: &Request<'_>) -> Result<Response, Status> {
        let name = Name::decode(path)?;
        let file = name.file();
        let document = match self.folder.find(&file)? {
            Entry::File(opened, metadata) => Document::new(&file, opened, &metadata)?,
            Entry::Folder if name.is_folder => return Err(Status::NotFound),
            Entry::Folder => {
                let field =
                    format!("Location: {}\r\n", name.as_folder(&request.target[path.len()..]));
                return Ok(Response::status_with(Status::MovedPermanently, &field));
            }
        };
        let response = document.answer(request);
        self.cache.offer(path, document);
        Ok(response)
    }
}

impl Handler for Files {
    fn respond(&mut self, request: &Request<'_>, now: Micros) -> Response {
        let path = request.target.split_once('?').map_or(request.target, |(path, _)| path);
        match self.cache.get(path, now) {
            Some(document) => document.answer(request),
            None => self.look_up(path, request).unwrap_or_else(Response::status),
        }
    }
}
