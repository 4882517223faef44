//! Seed lists that are far longer than what is fetched at once.

use crate::support::content::kernel;
use crate::support::{Answer, Gate, KERNEL, Origin, Site, eventually};

const IMAGES: usize = 500;

/// Returns a registry that answers nothing, the flag that names it, and many of its images followed by a kernel.
fn behind_a_silent_registry(gate: &Gate) -> (Origin, String, Vec<String>) {
    let registry = Origin::new();
    registry.answer_everything(Answer::status(404).after(gate));
    let flag = format!("--registry=registry.invalid={}", registry.url);
    let images = (0..IMAGES).map(|number| format!("registry.invalid/app-{number}:v1"));
    (registry, flag, images.chain([KERNEL.to_owned()]).collect())
}

#[test]
fn a_server_takes_a_few_seeds_of_each_source_at_once_and_counts_the_rest() {
    let site = Site::offering(KERNEL, kernel(1));
    let gate = Gate::new();
    let (registry, flag, seeds) = behind_a_silent_registry(&gate);
    let config = site.write("site.yaml", format!("seed:\n  - {}\n", seeds.join("\n  - ")));
    let cache = site.serve(&["--config", &config, &flag, "--stall-timeout", "10m"]);
    gate.await_arrivals(16);

    eventually("the kernel to be seeded", || cache.get("/readyz").text().ends_with("and 400 more seeds\n"));
    assert!(site.is_pinned(KERNEL));
    assert_eq!(registry.seen().len(), 16);
    assert_eq!(cache.get("/readyz").assert_status(503).text().matches("missing ").count(), 100);
}

#[test]
fn a_silent_registry_holds_up_no_other_source_of_a_seed_command() {
    let site = Site::offering(KERNEL, kernel(1));
    let gate = Gate::new();
    let (_registry, flag, seeds) = behind_a_silent_registry(&gate);
    let list = site.write("list.txt", seeds.join("\n"));
    let seed = site.program(&["seed", "-f", &list, &flag, "--stall-timeout", "10m"]).spawn();
    eventually("the kernel to be seeded", || seed.stdout().contains(KERNEL));
}
