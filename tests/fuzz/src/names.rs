//! Request paths and REFs.

use crate::model::{Key, Kind, NameError, Target, asset, parse_reference};

/// A path, and after a line break the registry that `?ns=` names.
pub fn path(input: &str) {
    let (path, namespace) = input.split_once('\n').map_or((input, None), |(path, namespace)| (path, Some(namespace)));
    let in_registry = Target::is_registry_path(path);
    match Target::parse(path, namespace) {
        Ok(Target::Asset(request)) => check_key(&request.key),
        Ok(Target::Object(key)) => {
            assert_eq!(key.kind().is_registry(), in_registry, "{key} would get the wrong form of errors");
            check_key(&key);
        }
        Err(error) => check_error(&error),
    }
}

pub fn reference(given: &str) {
    let parse_reference = |given: &str| parse_reference(given).map(|reference| reference.key);
    match parse_reference(given) {
        Ok(key) => {
            check_key(&key);
            assert_eq!(
                parse_reference(&key.to_string()).as_ref(),
                Ok(&key),
                "a name that `list` prints is its own REF"
            );
            // In a REF, the factory's tags gain a `v`.
            let is_bare_version =
                asset::version(&key.last_segment()).is_ok_and(|version| version != key.last_segment());
            if let Some(image) = key.image_reference().filter(|_| !is_bare_version) {
                assert_eq!(parse_reference(&image).as_ref(), Ok(&key), "and so is {image}");
            }
        }
        Err(error) => check_error(&error),
    }
}

/// A key goes unescaped into file paths, URLs, headers and log lines, and is read back from the journal.
pub(crate) fn check_key(key: &Key) {
    let name = &*key.to_string();
    assert!(name.bytes().all(|byte| byte.is_ascii_graphic() && !b"%?#\\\"'<>&@=".contains(&byte)), "{name}");
    for path in [name, key.upstream_path().trim_end_matches("?broken=true")] {
        let mut segments = path.strip_prefix('/').expect("an absolute path").split('/');
        assert!(segments.all(|segment| !matches!(segment, "" | "." | "..") && segment.len() <= 255), "{path}");
    }
    assert_eq!(name.parse().as_ref(), Ok(key));
    let requested = match Target::parse(name, None) {
        Ok(Target::Asset(request)) => Some(request.key),
        Ok(Target::Object(key)) => Some(key),
        _ => None,
    };
    assert_eq!(requested.as_ref(), Some(key), "a key is spelled as the path that serves it");
    assert_eq!(key.repository().is_some(), key.kind().is_registry(), "{name}");
    assert_eq!(key.digest().is_some(), matches!(key.kind(), Kind::Manifest | Kind::Blob), "{name}");
    if matches!(key.kind(), Kind::Asset | Kind::Pxe) {
        assert!(key.schematic_ids().count() == 1 && key.talos_version().is_some(), "{name}");
    }
}

fn check_error(error: &NameError) {
    let message = error.to_string();
    assert!(message.len() < 2000 && !message.contains(char::is_control), "not a short line: {message:?}");
}
