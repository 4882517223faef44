//! The images in Kubernetes manifests.

use std::path::Path;

use super::error::PlanError;
use super::guess::{self, Guess};
use super::image::Image;
use super::input;
use super::needs::Needs;
use crate::model::yaml::{self, Field, FieldError};
use crate::model::{FileKind, text};

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
/// A definition's schema may show an image under these, which nothing pulls.
const PROSE_KEYS: [&str; 3] = ["description", "example", "pattern"];

pub(super) fn read(path: &Path, needs: &mut Needs) -> Result<(), PlanError> {
    for document in input::read_documents(path, FileKind::Manifests)? {
        // Helm prints what it pulled before the manifests.
        if document.has("Pulled") {
            continue;
        }
        scan_object(&document, "", needs)?;
    }
    Ok(())
}

/// `field` holds manifests as text.
pub(super) fn scan_text(field: &Field, needs: &mut Needs) -> Result<(), FieldError> {
    for document in yaml::unchecked_documents(field.scalar().unwrap_or_default()) {
        match document {
            Ok(document) => scan_object(&document.in_file(field.file()), field.path(), needs)?,
            Err(error) => needs.add_gap(field, &format!("a part cannot be read ({error})")),
        }
    }
    // `{{ manifest }}` with no quotes is no text.
    if field.scalar().is_none() { field.check_filled() } else { Ok(()) }
}

/// Names the object as `kubectl` would. `within` is the field that holds it as text, if any.
fn scan_object(object: &Field, within: &str, needs: &mut Needs) -> Result<(), FieldError> {
    let name: Vec<String> = ["kind", "metadata.name"].iter().filter_map(|key| object.text_at(key)).collect();
    let path = format!("{within} {}", text::one_line(&name.join("/"), 100));
    let object = object.named(format!("{} ", path.trim()));
    if object.is_mapping() || object.is_list() {
        return scan(&object, needs);
    }
    object.word()?;
    needs.add_gap(&object, "it is not a Kubernetes manifest");
    Ok(())
}

pub(super) fn scan(object: &Field, needs: &mut Needs) -> Result<(), FieldError> {
    let kind = object.text_at("kind").unwrap_or_default();
    let api_version = object.text_at("apiVersion").unwrap_or_default();
    let group = api_version.split('/').next().unwrap_or_default();
    let mut scanner = Scanner { needs, is_custom: group.contains('.') && kind != "OCIRepository" };
    match (kind.as_str(), group) {
        ("Secret" | "SealedSecret", _) => Ok(()),
        ("ConfigMap", _) => scanner.config_map(object),
        ("OCIRepository", _) => scanner.oci_repository(object),
        ("HelmRelease" | "HelmChart", _) => {
            scanner.needs.add_gap(object, "its chart is not rendered, which `helm template` would do");
            Ok(())
        }
        ("Kustomization", _) | ("Application" | "ApplicationSet", "argoproj.io") => {
            scanner.needs.add_gap(object, "what it deploys is in another repository or directory");
            Ok(())
        }
        _ if kind.ends_with("List") && object.has("items") => {
            object.at("items")?.items()?.iter().try_for_each(|item| scan_object(item, "", scanner.needs))
        }
        _ => scanner.walk("", object),
    }
}

struct Scanner<'a> {
    needs: &'a mut Needs,
    /// A custom resource may have a pattern or a template of its own where a pod has an image.
    is_custom: bool,
}

impl Scanner<'_> {
    /// Finds pod specs at any depth, since each kind of workload keeps its own somewhere else.
    fn walk(&mut self, key: &str, field: &Field) -> Result<(), FieldError> {
        if let Some(text) = field.scalar() {
            if guess::is_about_images(key) || guess::has_image_scheme(text) {
                self.guess(key, field);
            }
            return Ok(());
        }
        if field.is_list() {
            return field.children().iter().try_for_each(|item| self.walk(key, item));
        }
        let holds_images = guess::is_about_images(key);
        if holds_images && ["repository", "tag"].iter().any(|part| field.text_at(part).is_some()) {
            self.needs.add_gap(field, "it names an image in parts, which only its operator can join");
        }
        // Argo's `container` and Tekton's `steps` are containers under other keys.
        if field.text_at("image").is_some() {
            self.guess_in_arguments(field)?;
        }
        for (key, value) in field.entries()? {
            match key.as_str() {
                "metadata" | "status" => {}
                list if CONTAINER_LISTS.contains(&list) && !value.is_mapping() => self.containers(&value)?,
                "image" if value.text_at("reference").is_some() => self.pulled(&value.at("reference")?)?,
                other if holds_images && value.scalar().is_some() && !PROSE_KEYS.contains(&other) => {
                    self.guess(if guess::is_about_images(other) { other } else { guess::SOME_IMAGES }, &value);
                }
                _ => self.walk(&key, &value)?,
            }
        }
        Ok(())
    }

    fn containers(&mut self, list: &Field) -> Result<(), FieldError> {
        // A custom resource may mean something else by the key, but no template may stand for the list.
        list.check_filled()?;
        for container in list.children().iter().filter(|container| container.scalar().is_none()) {
            let image = container.at("image")?;
            if image.is_mapping() {
                self.walk("image", &image)?;
            } else if !container.says("imagePullPolicy", "Never") {
                self.pulled(&image)?;
            }
            self.guess_in_arguments(container)?;
        }
        Ok(())
    }

    fn guess_in_arguments(&mut self, container: &Field) -> Result<(), FieldError> {
        for variable in container.at("env")?.children() {
            if let Ok(value) = variable.at("value") {
                self.guess(&variable.text_at("name").unwrap_or_default(), &value);
            }
        }
        let words = [container.at("command")?.children(), container.at("args")?.children()].concat();
        let mut flag = "";
        for word in &words {
            self.guess(flag, word);
            flag = word.scalar().filter(|text| text.starts_with('-') && !text.contains('=')).unwrap_or_default();
        }
        Ok(())
    }

    fn pulled(&mut self, field: &Field) -> Result<(), FieldError> {
        if field.scalar() == Some("auto") {
            self.needs.add_gap(field, "a webhook chooses it, as Istio's does");
        } else {
            match Image::read(field) {
                Err(_) if self.is_custom && field.scalar().is_some() => {
                    self.needs.add_gap(field, "it is a pattern or a template, not one image");
                }
                image => self.needs.workloads.extend(image?),
            }
        }
        Ok(())
    }

    fn config_map(&mut self, object: &Field) -> Result<(), FieldError> {
        for (key, value) in object.at("data")?.entries()? {
            self.guess(&key, &value);
        }
        Ok(())
    }

    /// Flux takes a digest before a range, and a range before a tag.
    fn oci_repository(&mut self, object: &Field) -> Result<(), FieldError> {
        let url = object.at("spec.url")?;
        let range = object.at("spec.ref.semver")?;
        let repository = url.word()?.unwrap_or_default().trim_start_matches("oci://").trim_end_matches('/');
        let tag = object.at("spec.ref.tag")?.word()?.map(|tag| format!(":{}", tag.replace('+', "_")));
        let suffix = match object.at("spec.ref.digest")?.word()? {
            Some(digest) => format!("@{digest}"),
            None if range.exists() => {
                self.needs.add_gap(&range, "which tag fits the range changes with time");
                return Ok(());
            }
            None => tag.unwrap_or_default(),
        };
        self.pulled(&url.with_text(&format!("{repository}{suffix}")))
    }

    fn guess(&mut self, key: &str, field: &Field) {
        for guess in guess::images_in(key, field.scalar().unwrap_or_default()) {
            match guess {
                Guess::Image(image) => {
                    self.needs.workloads.insert(image);
                }
                Guess::Unsure => self.needs.add_gap(field, "it may name an image, but without a registry or a tag"),
            }
        }
    }
}
