//! Keeping what the previous server and earlier releases wrote.

mod adoption;
mod first_format;
mod release_e68a2ff;
