//! Finding out what happened, and who was slow.

mod access_log;
mod log_level;
mod metrics;
mod report;
mod slow_and_failed;
mod status;
