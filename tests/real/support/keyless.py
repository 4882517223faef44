"""A Sigstore of the tests' own: a certificate authority and two logs, whose signatures cosign accepts.

keyless.py root DIRECTORY
    Makes its keys and trusted_root.json.
keyless.py sign DIRECTORY IMAGE FORM ISSUER SUBJECT [FAULT]
    Signs IMAGE, which is HOST/REPOSITORY@DIGEST, in the form `bundle` or `legacy`, and pushes the signature.
keyless.py cut IMAGE FORM
    Cuts the image's signature short, whoever made it.
"""

import hashlib
import json
import struct
import sys
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Json = dict[str, Any]
Key = ec.EllipticCurvePrivateKey

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
STATEMENT_TYPE = "application/vnd.in-toto+json"
SIGNATURE_ANNOTATION = "dev.cosignproject.cosign/signature"
ISSUER_OID = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
TIMESTAMPS_OID = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")
AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "test root")])
FOUNDED = datetime(2024, 1, 1, tzinfo=UTC)
# Long past, so that each certificate has expired, as real ones do after ten minutes.
SIGNED = datetime(2025, 1, 1, tzinfo=UTC)
FAULTS = ("", "other-digest", "other-entry", "forged-entry", "late-entry", "other-authority", "other-certificate-log")


def b64(data: bytes) -> str:
    return b64encode(data).decode()


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def canonical(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def public(key: Key) -> bytes:
    return key.public_key().public_bytes(Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def signature(key: Key, data: bytes) -> bytes:
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def usage(*, signs_certificates: bool) -> x509.KeyUsage:
    signs_data = not signs_certificates
    return x509.KeyUsage(signs_data, False, False, False, False, signs_certificates, signs_certificates, False, False)


def certificate_for(key: Key, subject: x509.Name, start: datetime, lifetime: timedelta) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(AUTHORITY, subject, key.public_key(), x509.random_serial_number())
    return builder.not_valid_before(start).not_valid_after(start + lifetime)


@dataclass
class Sigstore:
    authority: Key
    certificate_log: Key
    log: Key

    def save(self, directory: Path) -> None:
        directory.mkdir()
        for name, key in vars(self).items():
            plain = serialization.NoEncryption()
            (directory / name).write_bytes(key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, plain))
        (directory / "trusted_root.json").write_text(json.dumps(self.trusted_root()))

    @classmethod
    def load(cls, directory: Path) -> "Sigstore":
        def key(name: str) -> Key:
            loaded = serialization.load_pem_private_key((directory / name).read_bytes(), None)
            assert isinstance(loaded, Key)
            return loaded

        return cls(key("authority"), key("certificate_log"), key("log"))

    def trusted_root(self) -> Json:
        valid = {"start": FOUNDED.strftime("%Y-%m-%dT%H:%M:%SZ")}
        root = certificate_for(self.authority, AUTHORITY, FOUNDED, timedelta(days=36500))
        root = root.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        root = root.add_extension(usage(signs_certificates=True), critical=True)
        chain = [{"rawBytes": b64(root.sign(self.authority, hashes.SHA256()).public_bytes(Encoding.DER))}]

        def describe(key: Key) -> Json:
            details = {"rawBytes": b64(public(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": valid}
            identity = {"keyId": b64(sha256(public(key)))}
            return {"baseUrl": "https://log.invalid", "hashAlgorithm": "SHA2_256", "publicKey": details, "logId": identity}

        authority = {"subject": {"organization": "test", "commonName": "test root"}, "uri": "https://authority.invalid"}
        return {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [describe(self.log)],
            "ctlogs": [describe(self.certificate_log)],
            "certificateAuthorities": [authority | {"certChain": {"certificates": chain}, "validFor": valid}],
        }

    def certify(self, key: Key, issuer: str, subject: str) -> x509.Certificate:
        name = x509.UniformResourceIdentifier(subject) if "://" in subject else x509.RFC822Name(subject)
        builder = certificate_for(key, x509.Name([]), SIGNED - timedelta(minutes=1), timedelta(minutes=10))
        builder = builder.add_extension(usage(signs_certificates=False), critical=True)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=True)
        builder = builder.add_extension(x509.UnrecognizedExtension(ISSUER_OID, issuer.encode()), critical=False)
        proof = self.certificate_timestamp(builder.sign(self.authority, hashes.SHA256()).tbs_certificate_bytes)
        builder = builder.add_extension(x509.UnrecognizedExtension(TIMESTAMPS_OID, proof), critical=False)
        return builder.sign(self.authority, hashes.SHA256())

    def certificate_timestamp(self, unsigned: bytes) -> bytes:
        """The log's promise to publish a certificate, as RFC 6962 embeds it."""

        def sized(data: bytes) -> bytes:
            return struct.pack(">H", len(data)) + data

        time = struct.pack(">Q", int(SIGNED.timestamp()) * 1000)
        entry = b"\0\1" + sha256(public(self.authority)) + len(unsigned).to_bytes(3) + unsigned
        promise = signature(self.certificate_log, b"\0\0" + time + entry + sized(b""))
        listed = sized(sized(b"\0" + sha256(public(self.certificate_log)) + time + sized(b"") + b"\4\3" + sized(promise)))
        return bytes([4, len(listed)]) + listed

    def record(self, kind: str, spec: Json, fault: str) -> tuple[Json, bytes]:
        """Returns the log's entry, and its signature of that."""
        time = SIGNED + timedelta(hours=fault == "late-entry")
        body = b64(canonical({"apiVersion": "0.0.1", "kind": kind, "spec": spec}))
        entry = {"body": body, "integratedTime": int(time.timestamp()), "logID": sha256(public(self.log)).hex(), "logIndex": 0}
        return entry, signature(new_key() if fault == "forged-entry" else self.log, canonical(entry))

    def inclusion_proof(self, kind: str, spec: Json) -> Json:
        """For a log that holds only this entry."""
        root = b64(sha256(b"\0" + canonical({"apiVersion": "0.0.1", "kind": kind, "spec": spec})))
        note = f"log.invalid - 1\n1\n{root}\n"
        signed = b64(sha256(public(self.log))[:4] + signature(self.log, note.encode()))
        checkpoint = {"envelope": f"{note}\n\N{EM DASH} log.invalid {signed}\n"}
        return {"logIndex": "0", "rootHash": root, "treeSize": "1", "hashes": [], "checkpoint": checkpoint}


class Image:
    def __init__(self, reference: str) -> None:
        self.name, self.digest = reference.split("@")
        host, repository = self.name.split("/", 1)
        self.base = f"http://{host}/v2/{repository}"
        self.bundle_tag = self.digest.replace(":", "-")
        self.legacy_tag = f"{self.bundle_tag}.sig"

    def get(self, path: str) -> bytes:
        with urlopen(Request(f"{self.base}/{path}", headers={"Accept": f"{MANIFEST_TYPE}, {INDEX_TYPE}"})) as answer:
            return bytes(answer.read())

    def put_blob(self, data: bytes, media_type: str) -> Json:
        digest = f"sha256:{sha256(data).hex()}"
        with urlopen(Request(f"{self.base}/blobs/uploads/", method="POST")) as upload:
            url = f"{upload.headers['Location']}&digest={digest}"
        urlopen(Request(url, data, {"Content-Type": "application/octet-stream"}, method="PUT")).close()
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    def put_manifest(self, media_type: str, fields: Json, tag: str = "") -> Json:
        data = canonical({"schemaVersion": 2, "mediaType": media_type} | fields)
        digest = f"sha256:{sha256(data).hex()}"
        urlopen(Request(f"{self.base}/manifests/{tag or digest}", data, {"Content-Type": media_type}, method="PUT")).close()
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    def put_bundle(self, bundle: bytes) -> None:
        config = self.put_blob(b"{}", "application/vnd.oci.empty.v1+json")
        layers = [self.put_blob(bundle, BUNDLE_TYPE)]
        manifest = self.put_manifest(MANIFEST_TYPE, {"artifactType": BUNDLE_TYPE, "config": config, "layers": layers})
        self.put_manifest(INDEX_TYPE, {"manifests": [manifest | {"artifactType": BUNDLE_TYPE}]}, self.bundle_tag)

    def put_legacy(self, layer: Json) -> None:
        config = self.put_blob(b"{}", "application/vnd.oci.image.config.v1+json")
        self.put_manifest(MANIFEST_TYPE, {"config": config, "layers": [layer]}, self.legacy_tag)


def hashed(data: bytes) -> Json:
    return {"algorithm": "sha256", "value": sha256(data).hex()}


@dataclass
class Signing:
    sigstore: Sigstore
    key: Key
    certificate: x509.Certificate
    digest: str
    fault: str

    def logged(self, signed: bytes) -> bytes:
        """What the log is told was signed."""
        return b"something else" if self.fault == "other-entry" else signed

    def push_legacy(self, image: Image) -> None:
        claims = {"identity": {"docker-reference": image.name}, "image": {"docker-manifest-digest": self.digest}}
        payload = canonical({"critical": claims | {"type": "cosign container image signature"}, "optional": None})
        pem = self.certificate.public_bytes(Encoding.PEM)
        signed = b64(signature(self.key, payload))
        spec = {"data": {"hash": hashed(self.logged(payload))}, "signature": {"content": signed, "publicKey": {"content": b64(pem)}}}
        entry, promise = self.sigstore.record("hashedrekord", spec, self.fault)
        annotations = {
            SIGNATURE_ANNOTATION: signed,
            "dev.sigstore.cosign/certificate": pem.decode(),
            "dev.sigstore.cosign/bundle": json.dumps({"SignedEntryTimestamp": b64(promise), "Payload": entry}),
        }
        layer = image.put_blob(payload, "application/vnd.dev.cosign.simplesigning.v1+json")
        image.put_legacy(layer | {"annotations": annotations})

    def push_bundle(self, image: Image) -> None:
        subject = [{"digest": {"sha256": self.digest.removeprefix("sha256:")}}]
        kinds = {"_type": "https://in-toto.io/Statement/v1", "predicateType": "https://sigstore.dev/cosign/sign/v1"}
        payload = canonical(kinds | {"subject": subject, "predicate": {}})
        encoded = b"DSSEv1 %d %s %d %s" % (len(STATEMENT_TYPE), STATEMENT_TYPE.encode(), len(payload), payload)
        signed = b64(signature(self.key, encoded))
        envelope = {"payload": b64(payload), "payloadType": STATEMENT_TYPE, "signatures": [{"sig": signed}]}
        # cosign compares only the signature with a DSSE entry.
        in_log = b64(signature(self.key, self.logged(encoded))) if self.fault == "other-entry" else signed
        signatures = [{"signature": in_log, "verifier": b64(self.certificate.public_bytes(Encoding.PEM))}]
        spec = {"envelopeHash": hashed(canonical(envelope)), "payloadHash": hashed(self.logged(payload)), "signatures": signatures}
        entry, promise = self.sigstore.record("dsse", spec, self.fault)
        logged = {
            "logIndex": "0",
            "logId": {"keyId": b64(bytes.fromhex(entry["logID"]))},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": str(entry["integratedTime"]),
            "inclusionPromise": {"signedEntryTimestamp": b64(promise)},
            "inclusionProof": self.sigstore.inclusion_proof("dsse", spec),
            "canonicalizedBody": entry["body"],
        }
        material = {"certificate": {"rawBytes": b64(self.certificate.public_bytes(Encoding.DER))}, "tlogEntries": [logged]}
        image.put_bundle(canonical({"mediaType": BUNDLE_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope}))


def sign(directory: str, reference: str, form: str, issuer: str, subject: str, fault: str = "") -> None:
    if fault not in FAULTS:
        sys.exit(f"there is no fault {fault}")
    image = Image(reference)
    sigstore = Sigstore.load(Path(directory))
    if fault == "other-authority":
        sigstore.authority = new_key()
    if fault == "other-certificate-log":
        sigstore.certificate_log = new_key()
    digest = f"sha256:{sha256(b'another image').hex()}" if fault == "other-digest" else image.digest
    key = new_key()
    signing = Signing(sigstore, key, sigstore.certify(key, issuer, subject), digest, fault)
    {"bundle": signing.push_bundle, "legacy": signing.push_legacy}[form](image)


def cut(reference: str, form: str) -> None:
    image = Image(reference)
    if form == "legacy":
        [layer] = json.loads(image.get(f"manifests/{image.legacy_tag}"))["layers"]
        layer["annotations"][SIGNATURE_ANNOTATION] = layer["annotations"][SIGNATURE_ANNOTATION][:41]
        image.put_legacy(layer)
    else:
        [manifest] = json.loads(image.get(f"manifests/{image.bundle_tag}"))["manifests"]
        [layer] = json.loads(image.get(f"manifests/{manifest['digest']}"))["layers"]
        image.put_bundle(image.get(f"blobs/{layer['digest']}")[:-100])


if sys.argv[1] == "root":
    Sigstore(new_key(), new_key(), new_key()).save(Path(sys.argv[2]))
elif sys.argv[1] == "sign":
    sign(*sys.argv[2:])
else:
    cut(*sys.argv[2:])
