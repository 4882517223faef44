//! Upstreams behind a site's own CA or a self-signed certificate.

use rcgen::{CertificateParams, DnType, date_time_ymd};

use crate::support::content::kernel;
use crate::support::{Authority, IMPATIENT, KERNEL, Site, side_by_side};

#[test]
fn every_certificate_of_joined_windows_files_is_trusted() {
    let (site, [other, own]) = (Site::new(), [(); 2].map(|()| Authority::new()));
    let factory = own.origin();
    factory.offer(KERNEL, kernel(1));
    let joined = site.write("roots.pem", format!("\u{feff}{}\u{feff}{}", other.root, own.root));
    site.run(&[&["seed", KERNEL, "--upstream", &factory.url, "--upstream-ca-file", &joined], IMPATIENT].concat())
        .succeeds();
}

#[test]
fn a_self_signed_certificate_is_trusted_within_its_names_and_dates() {
    let certificate = |common: &str, alternatives: &[&str], (from, until)| {
        let mut fields =
            CertificateParams::new(alternatives.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        fields.distinguished_name.push(DnType::CommonName, common);
        (fields.not_before, fields.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        Authority::self_signed(fields)
    };
    let (here, now, wrong) = ("127.0.0.1", (2000, 2200), Some("names and dates"));
    let impostor = Authority { root: certificate(here, &[here], now).root, ..certificate(here, &[here], now) };
    let cases = [
        ("an alternative name", (certificate("a.invalid", &[here], now), None)),
        ("only a common name", (certificate(here, &[], now), None)),
        ("another common name", (certificate("a.invalid", &[], now), wrong)),
        ("another alternative name", (certificate(here, &["a.invalid"], now), wrong)),
        ("expired", (certificate(here, &[here], (2000, 2001)), wrong)),
        ("not valid yet", (certificate(here, &[here], (2199, 2200)), wrong)),
        ("another key", (impostor, Some("--upstream-ca-file"))),
    ];
    side_by_side(cases, |(authority, refusal)| {
        let (site, upstream) = (Site::new(), authority.origin());
        upstream.offer(KERNEL, kernel(1));
        let trusted = site.write("ca.pem", &authority.root);
        let cache = site.serve(&[IMPATIENT, &["--upstream", &upstream.url, "--upstream-ca-file", &trusted]].concat());
        let reply = cache.get(KERNEL);
        match refusal {
            Some(cause) => reply.assert_error(502, cause),
            None => reply.assert_whole(kernel(1)),
        };
        assert_eq!(upstream.seen().is_empty(), refusal.is_some());
    });
}
