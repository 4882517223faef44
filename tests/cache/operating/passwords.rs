//! Password files that change, and secrets that must stay byte for byte.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::support::content::kernel;
use crate::support::{Image, KERNEL, KIB, Origin, Site, Tokens, basic, eventually};

fn line(user: &str) -> String {
    format!("{user}:{}\n", bcrypt::hash("secret", 4).unwrap())
}

#[test]
fn a_deleted_user_is_refused_whatever_else_the_file_holds() {
    let site = Site::new();
    let file = site.write("htpasswd", line("kept") + &line("deleted"));
    let cache = site.serve(&["--auth-file", &file]);
    let status = |user| cache.get_with("/v2/", &[("Authorization", &basic(&format!("{user}:secret")))]).status;
    assert_eq!(status("deleted"), 200);

    site.write("htpasswd", line("kept") + "old:$apr1$salt$hash\n");
    eventually("the refusal", || status("deleted") == 401);
    assert_eq!(status("kept"), 200);
    eventually("the warning", || cache.process.stderr().contains(&format!("{file}: line 2")));

    std::fs::remove_file(&file).unwrap();
    eventually("nobody to be admitted", || status("kept") == 401);
    site.write("htpasswd", line("kept"));
    eventually("the user to be back", || status("kept") == 200);
}

#[test]
fn an_upstream_password_is_sent_byte_for_byte() {
    let pair = b"me:caf\xe9 \xef\xbb\xbf ";
    let site = Site::offering(KERNEL, kernel(1));
    let file = site.write("auth", [b"\xef\xbb\xbf", &pair[..], b"\r\n"].concat());
    let in_url = site.factory.url.replace("://", "://me:caf%E9%20%EF%BB%BF%20@");
    for flags in [["--upstream-auth-file", &file], ["--upstream", &in_url]] {
        site.run(&[&["seed", KERNEL], &flags[..]].concat()).succeeds();
        let sent = site.factory.gets(KERNEL).pop().unwrap();
        assert_eq!(sent.header("Authorization").unwrap(), format!("Basic {}", STANDARD.encode(pair)));
        site.run(&["remove", KERNEL]).succeeds();
    }
    let config = site.write("config.yaml", b"upstream: http://me:caf\xe9@127.0.0.1:1\n");
    site.run(&["seed", KERNEL, "--config", &config]).fails(2).says("UTF-8");
}

#[test]
fn a_registry_password_is_sent_byte_for_byte_or_refused() {
    let (site, registry, pair) = (Site::new(), Origin::new(), STANDARD.encode(b"me:caf\xe9 "));
    registry.publish("app", "v1", &Image::with_layers_of(1, KIB));
    let tokens = Tokens::guarding(&registry);
    let mirror = format!("ghcr.io={}", registry.url);
    let seed = |config: &[u8]| {
        site.run(&[
            "seed",
            "ghcr.io/app:v1",
            "--registry",
            &mirror,
            "--registry-auth-file",
            &site.write("config.json", config),
        ])
    };
    seed(json!({"auths": {"ghcr.io": {"auth": pair}}}).to_string().as_bytes()).succeeds();
    assert_eq!(tokens.realm.seen()[0].header("Authorization").unwrap(), format!("Basic {pair}"));
    seed(b"{\"auths\": {\"ghcr.io\": {\"username\": \"me\", \"password\": \"caf\xe9\"}}}").fails(2).says("line 1");
}

#[test]
fn a_line_that_could_admit_nobody_is_named_and_a_long_password_must_match_to_its_end() {
    let (site, long) = (Site::new(), "p".repeat(72));
    let lines =
        [line("first"), format!("\u{feff}{}", line("joined")), format!("long:{}\n", bcrypt::hash(&long, 4).unwrap())];
    let cache = site.serve(&["--auth-file", &site.write("htpasswd", lines.concat())]);
    let status = |pair: &str| cache.get_with("/v2/", &[("Authorization", &basic(pair))]).status;
    assert_eq!(["joined:secret", &format!("long:{long}"), &format!("long:{long}x")].map(status), [200, 200, 401]);

    site.write("htpasswd", ["\0\0\n", &line("dear").replace("$04$", "$99$"), &line("new")].concat());
    eventually("the usable line", || status("new:secret") == 200);
    eventually("both warnings", || {
        ["line 1 is not text", "line 2 is not"].iter().all(|it| cache.process.stderr().contains(it))
    });
}
