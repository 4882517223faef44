//! Just enough of Rust's syntax to find paths.

/// Splits code into words, `::` and single marks. Line comments, strings, characters and white space are left out.
pub(super) fn split(code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = code.trim_start();
    while !rest.is_empty() {
        if let Some(length) = comment_or_literal(rest) {
            rest = &rest[length..];
        } else {
            let (token, after) = rest.split_at(token_length(rest));
            tokens.push(token);
            rest = after;
        }
        rest = rest.trim_start();
    }
    tokens
}

pub(super) fn is_word(token: &str) -> bool {
    token.starts_with(is_word_character)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn token_length(code: &str) -> usize {
    if code.starts_with("::") {
        2
    } else if is_word(code) {
        code.len() - code.trim_start_matches(is_word_character).len()
    } else {
        code.chars().next().unwrap().len_utf8()
    }
}

/// The length of the comment or literal that `code` starts with.
fn comment_or_literal(code: &str) -> Option<usize> {
    let mut characters = code.chars();
    match characters.next()? {
        '/' if code.starts_with("//") => Some(code.find('\n').unwrap_or(code.len())),
        '"' => quoted(code, '"'),
        // A lifetime has no closing quote.
        '\'' if characters.next()? == '\\' || characters.next()? == '\'' => quoted(code, '\''),
        'r' | 'b' => raw_string(code),
        _ => None,
    }
}

fn quoted(code: &str, quote: char) -> Option<usize> {
    let mut characters = code.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return Some(at + 1);
        }
        if character == '\\' {
            characters.next();
        }
    }
    None
}

fn raw_string(code: &str) -> Option<usize> {
    let after_prefix = code.strip_prefix("br").or(code.strip_prefix('r'))?;
    let after_hashes = after_prefix.trim_start_matches('#');
    let end = format!("\"{}", "#".repeat(after_prefix.len() - after_hashes.len()));
    let (_, after) = after_hashes.strip_prefix('"')?.split_once(&end)?;
    Some(code.len() - after.len())
}
