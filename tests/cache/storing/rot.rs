//! Sound bytes replace a damaged blob, by whichever route they come.

use std::fs;

use crate::support::content::kernel;
use crate::support::{Answer, KERNEL, Site, numbered, side_by_side};

#[test]
fn a_sound_copy_mends_a_blob_and_its_other_names_keep_their_pins() {
    type Bring = fn(&Site);
    let routes: [(&str, Bring); 4] = [
        ("fill", |site| site.seed(&numbered(1), &kernel(1))),
        ("add", |site| _ = site.run(&["add", &site.write("file", kernel(1)), "--as", &numbered(1)]).succeeds()),
        ("import", |site| {
            let source = Site::new();
            source.seed(&numbered(1), &kernel(1));
            site.program(&["import", "-"]).input(&source.run(&["export", "-o", "-"]).stdout).run().succeeds();
        }),
        ("adoption of a copied link", |site| {
            fs::remove_file(format!("{}{KERNEL}", site.data)).unwrap();
            site.write(&format!("data{KERNEL}"), kernel(1));
        }),
    ];
    side_by_side(routes, |bring| {
        let site = Site::new();
        site.seed(KERNEL, &kernel(1));
        site.flip_a_bit_of(&kernel(1));
        bring(&site);
        let cache = site.serve(&["--offline"]);
        cache.await_ready();
        cache.get(KERNEL).assert_whole(kernel(1));
        assert!(site.is_pinned(KERNEL));
        assert!(fs::read(format!("{}{KERNEL}", site.data)).unwrap() == kernel(1));
    });
}

#[test]
fn a_refresh_mends_a_document_that_upstream_has_not_changed() {
    let (site, list) = (Site::new(), br#"["v1.13.5","v1.13.6"]"#);
    site.factory.on("/versions", Answer::ok(list));
    let cache = site.serve(&["--tag-ttl", "0s"]);
    cache.get("/versions").assert_whole(list);
    site.flip_a_bit_of(list);
    cache.get("/versions").assert_whole(list);
    site.factory.go_down();
    cache.get("/versions").assert_whole(list);
}
