//! HTTP/1 message heads, kept exactly as they were spelled.

use std::io::{self, BufRead, Read, Write};

pub(crate) trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

#[derive(Clone, Debug, Default)]
pub(crate) struct Headers(Vec<(String, String)>);

impl Headers {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.0.retain(|(key, _)| !key.eq_ignore_ascii_case(name));
        self.0.push((name.to_owned(), value.to_owned()));
    }

    pub(super) fn length(&self) -> Option<usize> {
        self.get("Content-Length").map(|length| length.parse().unwrap())
    }

    pub(super) fn under(&self, first_line: &str) -> Vec<u8> {
        let mut head = format!("{first_line}\r\n");
        for (name, value) in &self.0 {
            head.extend([name, ": ", value, "\r\n"]);
        }
        (head + "\r\n").into_bytes()
    }
}

pub(super) fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}

/// The words of the first line, and the headers.
pub(super) fn read_head(reader: &mut impl BufRead) -> io::Result<(Vec<String>, Headers)> {
    let words = read_line(reader)?.split(' ').map(str::to_owned).collect();
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        headers.push((name.to_owned(), value.trim().to_owned()));
    }
    Ok((words, Headers(headers)))
}
