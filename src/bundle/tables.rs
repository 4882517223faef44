//! Picking a bundle's tables of contents out of its members, in whatever order they come.

use std::collections::HashMap;
use std::io::Read;

use bytes::Bytes;
use serde::Deserialize;

use super::archive::{self, Member};
use super::catalog::{CATALOG_START, Catalog, Index};
use crate::command::{CommandError, refuse};
use crate::model::Digest;

#[derive(Default)]
pub(super) struct Tables {
    has_layout: bool,
    index: Option<Index>,
    pub(super) catalog: Option<Catalog>,
    /// Blobs that look like a catalog. A tool that repacked the bundle may have put it before the index.
    early: HashMap<Digest, Bytes>,
}

impl Tables {
    /// Passes any other blob to `other`.
    pub(super) fn receive(
        &mut self,
        member: Member,
        size: u64,
        content: &mut dyn Read,
        other: impl FnOnce(Digest, &mut dyn Read) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        match (member, self.index) {
            (Member::Layout, _) => {
                #[derive(Deserialize)]
                struct Layout {
                    #[serde(rename = "imageLayoutVersion")]
                    version: String,
                }
                let layout = serde_json::from_slice(&archive::read_table(size, content)?);
                self.has_layout = layout.is_ok_and(|Layout { version }| version == "1.0.0");
            }
            (Member::Index, Some(_)) => return refuse("it has two index.json"),
            (Member::Index, None) => {
                let index = self.index.insert(Index::parse(&archive::read_table(size, content)?)?);
                let early = std::mem::take(&mut self.early).remove(&index.catalog);
                self.catalog = early.map(|bytes| index.parse_catalog(&bytes)).transpose()?;
            }
            (Member::Blob(digest), Some(index)) if digest == index.catalog => {
                self.catalog = Some(index.parse_catalog(&archive::read_table(size, content)?)?);
            }
            (Member::Blob(digest), Some(_)) => other(digest, content)?,
            (Member::Blob(digest), None) => {
                let mut start = Vec::new();
                content.take(CATALOG_START.len() as u64).read_to_end(&mut start)?;
                if start != CATALOG_START.as_bytes() {
                    return other(digest, &mut start.chain(content));
                }
                let bytes = archive::read_table(size, &mut start.chain(content))?;
                other(digest, &mut &**self.early.entry(digest).or_insert(bytes))?;
            }
        }
        Ok(())
    }

    pub(super) fn catalog_digest(&self) -> Option<Digest> {
        self.index.map(|index| index.catalog)
    }

    pub(super) fn finish(self) -> Result<Catalog, CommandError> {
        if self.index.is_none() || !self.has_layout {
            return refuse("it is not a bundle: it lacks oci-layout or index.json");
        }
        self.catalog.map_or_else(|| refuse("it is incomplete: its catalog is missing"), Ok)
    }
}
