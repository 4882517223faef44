//! One source's trouble, one client's crowd and one command's settings stay their own.

mod commands;
mod crowds;
mod memory;
mod passing_through;
mod sources;
