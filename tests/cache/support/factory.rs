//! Makes an [`Origin`] answer as the Image Factory does.

use serde_json::json;

use super::content::sha256;
use super::{Answer, Origin, SCHEMATIC, asset};

/// Schematics as the factory spells them. An ID is the SHA-256 of that spelling.
pub(crate) const GUEST_AGENT: &str =
    "customization:\n    systemExtensions:\n        officialExtensions:\n            - siderolabs/qemu-guest-agent\n";
pub(crate) const VANILLA: &str = "customization: {}\n";
pub(crate) const VANILLA_ID: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// The kernel's arguments hold a URL that looks like the factory's and belongs to the user.
pub(crate) fn pxe_script(base: &str) -> String {
    let (kernel, initramfs) = (asset("kernel-amd64"), asset("initramfs-amd64.xz"));
    let arguments = format!("talos.platform=metal talos.config=https://config.invalid{}", asset("node-amd64.yaml"));
    format!("#!ipxe\n\nimgfree\nkernel {base}{kernel} {arguments}\ninitrd {base}{initramfs}\nboot\n")
}

impl Origin {
    pub(crate) fn offer(&self, path: &str, body: impl AsRef<[u8]>) {
        let name = path.rsplit('/').next().unwrap();
        self.on(path, Answer::ok(body).header("Content-Disposition", &format!("attachment; filename=\"{name}\"")));
    }

    /// Redirects each `GET` to `/object` on the CDN, with a link signed anew.
    pub(crate) fn offer_through(&self, cdn: &Origin, path: &str) {
        let (object, mut links) = (cdn.at("/object"), 0);
        self.route(path, move |_| {
            links += 1;
            Answer::redirect(302, &format!("{object}?signature=link-secret-{links}"))
        });
    }

    /// Returns the script's path. Its URLs are on `pxe_host`.
    pub(crate) fn offer_pxe(&self, pxe_host: &str) -> String {
        let path = format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64");
        self.on(&path, Answer::ok(pxe_script(pxe_host)).typed("text/plain"));
        path
    }

    /// Takes whatever is posted to mean `canonical`, and returns its ID.
    pub(crate) fn accept_schematic(&self, canonical: &str) -> String {
        let id = sha256(canonical);
        let created = json!({"id": id, "schematic": canonical}).to_string();
        self.on("/schematics", Answer::status(201).body(created).typed("application/json"));
        self.on(&format!("/schematics/{id}"), Answer::ok(canonical).typed("application/yaml"));
        id
    }

    pub(crate) fn offer_lists(&self) {
        self.on("/versions", Answer::json(&json!(["v1.13.5", "v1.13.6", "v1.14.0-alpha.1"])));
        for kind in ["extensions", "overlays"] {
            self.on(&format!("/version/v1.13.6/{kind}/official"), Answer::json(&json!([{"name": kind}])));
        }
    }
}
