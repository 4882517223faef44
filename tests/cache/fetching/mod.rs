//! Filling the cache from upstreams that are slow, broken or guarded.

mod certificates;
mod content_checks;
mod fault_schedules;
mod kept_bytes;
mod neighbours;
mod odd_upstreams;
mod parallel_ranges;
mod racing;
mod resume;
mod retries;
mod upstream_access;
