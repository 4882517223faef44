//! The order of the crate's modules, and that no files import each other in a circle.

mod source;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use source::Source;

/// For each file, the other files that define something that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn this_crate() -> Source {
    Source::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// A line for each import from a top-level module that `lib.rs` declares earlier.
fn upward_imports(source: &Source) -> Vec<String> {
    let order = source.top_level_modules();
    let depth = |file: &str| {
        let top = file.split(['/', '.']).next().unwrap();
        order.iter().position(|module| module == top)
    };
    let mut found = Vec::new();
    for (file, imported) in source.imports() {
        for other in imported {
            if depth(&other) < depth(&file) {
                found.push(format!("{file} -> {other}"));
            }
        }
    }
    found
}

/// The shortest circle through each file that is in one, as lines such as `a.rs -> b.rs -> a.rs`.
fn circles(imports: &Imports) -> Vec<String> {
    let mut found = BTreeSet::new();
    for file in imports.keys() {
        let Some(mut circle) = shortest_circle(imports, file) else { continue };
        // Each of its files finds the same circle, so it always starts at the same one.
        let first = (0..circle.len()).min_by_key(|index| circle[*index]).unwrap();
        circle.rotate_left(first);
        circle.push(circle[0]);
        found.insert(circle.join(" -> "));
    }
    found.into_iter().collect()
}

fn shortest_circle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let mut visited = BTreeSet::new();
    let mut trails = VecDeque::from([vec![start]]);
    while let Some(trail) = trails.pop_front() {
        for next in &imports[*trail.last().unwrap()] {
            if next == start {
                return Some(trail);
            }
            if visited.insert(next) {
                trails.push_back([&trail[..], &[next]].concat());
            }
        }
    }
    None
}

#[test]
fn a_module_imports_only_from_those_below_it() {
    let upward = upward_imports(&this_crate());
    assert!(upward.is_empty(), "these go against the order of src/lib.rs:\n{}", upward.join("\n"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = circles(&this_crate().imports());
    assert!(circles.is_empty(), "move what both sides need to a file of its own:\n{}", circles.join("\n"));
}

#[test]
fn both_faults_are_found_in_a_made_up_crate() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("low")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod high; mod low;"),
        ("high.rs", "use crate::low::{self, Renamed as Other}; fn f() { low::start() }"),
        ("low/mod.rs", "mod a; mod b; mod c; pub(crate) use a::A as Renamed; fn start() { c::go() }"),
        ("low/a.rs", "use super::{b::{B}}; // crate::high\n const C: char = '\"'; const S: &str = \"crate::high\";"),
        ("low/b.rs", "fn f<'a>(_: &'a super::Renamed) {} #[cfg(test)] mod tests { use crate::high::f; }"),
        ("low/c.rs", "const S: &str = r#\"\"\\\"#; fn go() { crate::high::f() }"),
    ] {
        std::fs::write(directory.path().join(file), text).unwrap();
    }
    let source = Source::read(directory.path());
    assert_eq!(upward_imports(&source), ["low/c.rs -> high.rs"]);
    assert_eq!(
        circles(&source.imports()),
        ["high.rs -> low/mod.rs -> low/c.rs -> high.rs", "low/a.rs -> low/b.rs -> low/a.rs"]
    );
}
