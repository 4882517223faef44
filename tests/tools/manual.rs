//! The manual's links.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pattern = format!("{}/docs/**/*.md", glob::Pattern::escape(root.to_str().unwrap()));
    let pages = glob::glob(&pattern).unwrap().map(Result::unwrap);
    pages.chain([root.join("README.md")]).collect()
}

/// The page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_in_the_readme() {
    let link = Regex::new(r"\]\((?<path>[^):#]*)(?:#(?<anchor>[^)]+))?\)").unwrap();
    let mut unlisted = pages();
    unlisted.retain(|page| !page.ends_with("README.md"));
    assert!(!unlisted.is_empty());
    for page in pages() {
        for found in link.captures_iter(&prose(&page)) {
            let place = format!("{} in {}", &found[0], page.display());
            let target = if found["path"].is_empty() { page.clone() } else { page.with_file_name(&found["path"]) };
            assert!(target.exists(), "no file for {place}");
            if let Some(anchor) = found.name("anchor") {
                assert!(anchors(&target).iter().any(|own| own == anchor.as_str()), "no heading for {place}");
            }
            if page.ends_with("README.md") {
                unlisted.retain(|other| *other != target);
            }
        }
    }
    assert_eq!(unlisted, [] as [PathBuf; 0]);
}
