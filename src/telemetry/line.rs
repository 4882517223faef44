//! The three formats of the access log.

use std::cell::RefCell;
use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{ByteRange, RequestId, RequestInfo, Sink};
use crate::model::text;

/// The previous server's `transfer-finished` line has only this many fields, which are our first.
const LEGACY_FIELDS: usize = 6;
/// A plain request line gives the path, the version and the status by position, without their names.
const POSITIONAL_FIELDS: usize = 3;
const LONGEST_PATH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Legacy,
    Json,
}

/// A client's path as one word that needs no escaping in any format.
pub(crate) fn loggable_path(path: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\\');
    let plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\' | b'=' | b'@');
    if path.len() <= LONGEST_PATH && path.bytes().all(plain) {
        return path.to_owned();
    }
    utf8_percent_encode(&text::one_line(path, LONGEST_PATH), ESCAPED).collect()
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    /// Needs no quotes in text and no escapes in JSON.
    Word(&'a str),
    Sentence(&'a str),
    Count(Option<u64>),
    Seconds(Duration),
    /// Seconds, to six places.
    Micros(Option<Duration>),
    Range(Option<ByteRange>),
    Id(RequestId),
}

pub(super) struct Event<'a> {
    pub(super) name: &'static str,
    pub(super) client: &'a str,
    pub(super) method: &'a str,
    pub(super) fields: &'a [(&'static str, Value<'a>)],
}

pub(super) struct Log {
    pub(super) format: LogFormat,
    pub(super) sink: Sink,
}

impl Log {
    pub(super) fn request(
        &self,
        info: &RequestInfo,
        status: u16,
        cache: &'static str,
        first_byte: Duration,
        upstream_wait: Option<Duration>,
    ) {
        let version = if info.version == http::Version::HTTP_10 { "HTTP/1.0" } else { "HTTP/1.1" };
        let client = &*info.client.0;
        let method = info.method.as_str();
        let fields = [
            ("path", Value::Word(&info.path)),
            ("version", Value::Word(version)),
            ("status", Value::Count(Some(status.into()))),
            ("cache", Value::Word(cache)),
            ("ttfb", Value::Seconds(first_byte)),
            ("id", Value::Id(info.id)),
            ("upstream_wait", Value::Seconds(upstream_wait.unwrap_or_default())),
        ];
        let fields = if upstream_wait.is_some() { &fields[..] } else { &fields[..fields.len() - 1] };
        if self.format == LogFormat::Json {
            return self.event(&Event { name: "request", client, method, fields });
        }
        self.write(|line| {
            self.start_plain(line, client);
            line.push('"');
            line.push_str(method);
            line.push(' ');
            line.push_str(&info.path);
            line.push(' ');
            line.push_str(version);
            line.push_str("\" ");
            push_number(line, status.into());
            if self.format == LogFormat::Legacy {
                line.push_str(" -");
            } else {
                push_plain(line, &fields[POSITIONAL_FIELDS..]);
            }
        });
    }

    pub(super) fn event(&self, event: &Event<'_>) {
        let fields = match self.format {
            LogFormat::Json => return self.write(|line| push_json(line, event)),
            LogFormat::Text => event.fields,
            LogFormat::Legacy if event.name == "transfer-finished" => &event.fields[..LEGACY_FIELDS],
            LogFormat::Legacy => return,
        };
        self.write(|line| {
            self.start_plain(line, event.client);
            line.push_str(event.name);
            push_plain(line, fields);
        });
    }

    fn write(&self, compose: impl FnOnce(&mut String)) {
        thread_local!(static LINE: RefCell<String> = const { RefCell::new(String::new()) });
        LINE.with_borrow_mut(|line| {
            line.clear();
            compose(line);
            line.push('\n');
            self.sink.push(line.as_bytes());
        });
    }

    fn start_plain(&self, line: &mut String, client: &str) {
        if self.format == LogFormat::Legacy {
            let _ = write!(line, "{client} - - [{}] ", Timestamp::now().strftime("%d/%b/%Y %H:%M:%S"));
            return;
        }
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let [hour, minute, second] =
            [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60].map(|part| [digit(part / 10), digit(part)]);
        push_ascii(line, [hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1], b' ']);
        line.push_str(client);
        line.push(' ');
    }
}

fn push_plain(line: &mut String, fields: &[(&'static str, Value<'_>)]) {
    for (name, value) in fields {
        line.push(' ');
        line.push_str(name);
        line.push('=');
        push_bare(line, *value, "-");
        if matches!(value, Value::Seconds(_) | Value::Micros(Some(_))) {
            line.push('s');
        }
    }
}

fn push_json(line: &mut String, event: &Event<'_>) {
    let Event { name, client, method, fields } = event;
    let _ =
        write!(line, r#"{{"time":"{:.3}","event":"{name}","client":"{client}","method":"{method}""#, Timestamp::now());
    for (name, value) in *fields {
        let quote = if matches!(value, Value::Word(_) | Value::Range(_) | Value::Id(_)) { "\"" } else { "" };
        line.extend([",\"", name, "\":", quote]);
        push_bare(line, *value, "null");
        line.push_str(quote);
    }
    line.push('}');
}

/// The common values avoid `write!`, which would be a fifth of the work for a small range.
#[expect(clippy::inline_always, reason = "a call costs as much as most values do")]
#[inline(always)]
fn push_bare(line: &mut String, value: Value<'_>, unknown: &str) {
    match value {
        Value::Word(word) => line.push_str(word),
        Value::Sentence(sentence) => line.push_str(&serde_json::Value::from(text::one_line(sentence, 400)).to_string()),
        Value::Count(Some(count)) => push_number(line, count),
        Value::Count(None) | Value::Micros(None) => line.push_str(unknown),
        Value::Micros(Some(duration)) => {
            let _ = write!(line, "{}.{:06}", duration.as_secs(), duration.subsec_micros());
        }
        Value::Seconds(duration) if duration < Duration::from_millis(1) => line.push_str("0.000"),
        Value::Seconds(duration) => {
            let millis = u64::from(duration.subsec_millis());
            push_number(line, duration.as_secs());
            push_ascii(line, [b'.', digit(millis / 100), digit(millis / 10), digit(millis)]);
        }
        Value::Range(None) => line.push_str("full"),
        Value::Range(Some(range)) => range.push_to(line),
        Value::Id(id) => push_ascii(line, id.digits()),
    }
}

fn push_number(line: &mut String, number: u64) {
    if number < 10 { line.push(char::from(digit(number))) } else { line.push_str(itoa::Buffer::new().format(number)) }
}

fn push_ascii<const N: usize>(line: &mut String, ascii: [u8; N]) {
    line.push_str(str::from_utf8(&ascii).unwrap_or_default());
}

/// The last decimal digit.
fn digit(number: u64) -> u8 {
    b'0' + (number % 10) as u8
}
