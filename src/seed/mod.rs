//! From a list of specs to pinned objects, each with all that it needs offline.

mod approve;
mod check;
mod command;
mod dry_run;
mod list_file;
mod locks;
mod pending;
mod progress;
mod pull;
mod reconcile;
mod resolve;
mod room;
mod seeder;
mod source;
mod spec;
mod wanted;

pub(crate) use command::pinned_names;
pub(crate) use list_file::{ListError, ListFile, SeedList, parse_list};
pub(crate) use pending::PendingSeeds;
pub(crate) use reconcile::reconcile;
pub(crate) use resolve::{Newest, among, from_store, known_id};
pub(crate) use seeder::Seeder;
pub(crate) use spec::{Schematic, SeedEntry, SeedSpec, SpecError, companions};
