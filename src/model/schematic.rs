//! What a schematic means, whatever its spelling.

use serde_json::{Map, Value};

use super::{Digest, text, yaml};

/// A digest that is the same for all YAML and JSON that the factory would give one ID.
pub(crate) fn meaning(body: &[u8]) -> Result<Digest, String> {
    let text = text::decode(body)?;
    // JSON may be indented with tabs, which YAML forbids.
    let value = serde_json::from_str(&text).or_else(|_| yaml::parse::<Value>(&text))?;
    let fields = match value {
        Value::Object(fields) => fields,
        Value::Null => Map::new(),
        _ => return Err("it is not a mapping, such as \"customization: {}\"".to_owned()),
    };
    Ok(Digest::of(normalised(Value::Object(fields)).to_string().as_bytes()))
}

/// The factory reads scalars into typed fields and drops the empty ones. An overlay's `options` are free-form, so
/// there every difference counts.
fn normalised(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().filter(|(name, value)| *value != false || name == "value");
            let fields =
                fields.map(|(name, value)| if name == "options" { (name, value) } else { (name, normalised(value)) });
            let mut kept = Value::Object(fields.filter(|(_, value)| !is_empty(value)).collect());
            kept.sort_all_objects();
            kept
        }
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        Value::Bool(_) | Value::Number(_) => Value::String(value.to_string()),
        Value::Null | Value::String(_) => value,
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        meaning(a.as_bytes()).expect(a) == meaning(b.as_bytes()).expect(b)
    }

    #[test]
    fn spelling_and_empty_fields_do_not_count() {
        assert!(same("customization: {}\n", "{\n\t\"customization\": {\"extraKernelArgs\": []}}"));
        assert!(same("a: [x, 1] # why\r\nb: {c: false}", r#"{"a": ["x", "1"]}"#));
    }

    #[test]
    fn order_and_overlay_options_count() {
        assert!(!same("a: [x, z]", "a: [z, x]"));
        assert!(!same("overlay: {options: {a: false}}", "overlay: {options: {}}"));
    }
}
