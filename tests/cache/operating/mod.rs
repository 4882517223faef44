//! Configuring, guarding, scaling and replacing a server.

mod bucket;
mod deadlines;
mod fixed_limits;
mod guards;
mod input_mistakes;
mod many_commands;
mod overload;
mod parent;
mod passwords;
mod peers;
mod peers_in_trouble;
mod rollouts;
mod settings;
mod tiers;
