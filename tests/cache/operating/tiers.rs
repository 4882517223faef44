//! A cache as the upstream of another.

use crate::support::content::kernel;
use crate::support::{Answer, Gate, IMPATIENT, INSTALLER, Image, KERNEL, MIB, Site, Tunnel, numbered, pxe_script};

#[test]
fn edges_stream_through_a_parent_with_one_fetch() {
    let (hub, gate, body, image) = (Site::new(), Gate::new(), kernel(1), Image::new(1));
    hub.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &gate));
    hub.factory.publish(INSTALLER, "v1.13.6", &image);
    let script = hub.factory.offer_pxe(&hub.factory.url);
    let parent = hub.serve(&[]);
    let sites = [Site::new(), Site::new()];
    let edges = sites.each_ref().map(|site| site.serve(&["--upstream", &parent.url()]));
    let mut downloads = edges.each_ref().map(|edge| edge.start(KERNEL));
    for download in &mut downloads {
        download.receive(&body, MIB / 4);
    }
    gate.open();
    for (edge, download) in edges.iter().zip(downloads) {
        download.finish().assert_whole(&body);
        image.pull(edge, INSTALLER, "v1.13.6");
        edge.get(&script).assert_whole(pxe_script(&edge.url()));
        edge.get(&numbered(1)).assert_status(404);
    }
    assert_eq!((hub.factory.fetches(KERNEL), hub.factory.fetches(&image.layer(INSTALLER).0)), (1, 1));
}

#[test]
fn damage_on_a_parents_disk_does_not_spread() {
    let (hub, site) = (Site::new(), Site::new());
    let parent = hub.serve(&["--scrub-interval", "off"]);
    hub.warm(&parent, KERNEL, &kernel(1));
    hub.flip_a_bit_of(&kernel(1));
    site.serve(&[IMPATIENT, &["--upstream", &parent.url()]].concat()).get(KERNEL).assert_failed();
    site.assert_holds_nothing();
}

#[test]
fn a_loop_of_caches_is_refused() {
    for length in [1, 3] {
        let (sites, relay) = ((0..length).map(|_| Site::new()).collect::<Vec<_>>(), Tunnel::relay());
        let mut caches = vec![sites[0].serve(&["--upstream", &relay.url])];
        for site in &sites[1..] {
            caches.push(site.serve(&["--upstream", &caches.last().unwrap().url()]));
        }
        relay.point_at(caches.last().unwrap().address);
        caches[0].get(KERNEL).assert_error(508, "loop");
        caches[0].get(&format!("/v2/{INSTALLER}/manifests/v1.13.6")).assert_oci_error(508);
        caches[0].post("/schematics", "customization: {}").assert_error(508, "loop");
    }
}
