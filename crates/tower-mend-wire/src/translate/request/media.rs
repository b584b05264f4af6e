//! Images, documents and sound. Their bytes stay in base64.

use std::borrow::Cow;

use super::text::Joined;
use crate::fit::{Ineligible, Result};
use crate::json::{Encode, Escaped, unescape};
use crate::translate::ids::is_identifier_byte;

const PDF: &str = "application/pdf";

/// Media types by file extension. The first four are the images that every provider reads.
const TYPES: [(&str, &str); 6] = [
    ("png", "image/png"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("jpg", "image/jpeg"),
    ("pdf", PDF),
];

/// How each kind of image begins in base64.
const IMAGE_STARTS: [(&str, &str); 4] = [
    ("iVBOR", "image/png"),
    ("/9j/", "image/jpeg"),
    ("R0lGOD", "image/gif"),
    ("UklGR", "image/webp"),
];

pub(crate) struct Media<'a> {
    pub(crate) kind: MediaKind,
    /// Empty for a URL that does not show it.
    pub(crate) media_type: Cow<'a, str>,
    pub(crate) source: MediaSource<'a>,
    pub(crate) file_name: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MediaKind {
    Image,
    Pdf,
    /// What only some providers read.
    Other,
}

/// Where the bytes are. Each string is still escaped, as it was in the JSON.
pub(crate) enum MediaSource<'a> {
    Base64(Cow<'a, str>),
    Url(&'a str),
}

impl<'a> Media<'a> {
    pub(crate) fn new(media_type: &'a str, source: MediaSource<'a>) -> Result<Self> {
        let is_plain = |byte| is_identifier_byte(byte) || matches!(byte, b'/' | b'.' | b'+');
        // Some clients give every image one type, and Anthropic refuses one that is wrong.
        let begins =
            |start: &str| matches!(&source, MediaSource::Base64(data) if data.starts_with(start));
        let seen = IMAGE_STARTS.iter().find(|(start, _)| begins(start));
        let known = (seen.filter(|_| media_type.starts_with("image/")))
            .or_else(|| TYPES.iter().find(|(_, known)| *known == media_type));
        let media_type: Cow<'_, str> = match known {
            Some((_, known)) => (*known).into(),
            None => match unescape(media_type).trim().to_ascii_lowercase() {
                jpg if jpg == "image/jpg" => "image/jpeg".into(),
                other if other.bytes().all(is_plain) => other.into(),
                _ => return Err(Ineligible::part("media_type")),
            },
        };
        let kind = match &*media_type {
            PDF => MediaKind::Pdf,
            image if TYPES.iter().any(|(_, known)| *known == image) => MediaKind::Image,
            _ => MediaKind::Other,
        };
        Ok(Self {
            kind,
            media_type,
            source,
            file_name: None,
        })
    }

    /// What is in a data URL, or at a web address where media of the kind `expected` should be.
    pub(crate) fn at(url: &'a str, expected: MediaKind) -> Result<Self> {
        let starts_with = |scheme: &str| {
            let start = url.get(..scheme.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(scheme))
        };
        if starts_with("data:") {
            let parts = url["data:".len()..].split_once(',');
            let (head, data) = parts
                .filter(|(head, _)| head.ends_with(";base64"))
                .ok_or_else(|| Ineligible::because("a data URL is not in base64"))?;
            let media_type = head.split(';').next().unwrap_or_default();
            return Self::new(media_type, MediaSource::Base64(data.into()));
        }
        if !starts_with("https:") && !starts_with("http:") {
            return Err(Ineligible::part("url"));
        }
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let extension = path.rsplit('.').next().unwrap_or_default();
        let known = TYPES
            .iter()
            .find(|(it, _)| it.eq_ignore_ascii_case(extension));
        let media_type = known.map_or(if expected == MediaKind::Pdf { PDF } else { "" }, |it| it.1);
        let mut media = Self::new(media_type, MediaSource::Url(url))?;
        if known.is_none() {
            media.kind = expected;
        }
        Ok(media)
    }

    /// One of OpenAI's files, whose data may lack the head of a data URL.
    pub(crate) fn file(data: &'a str, file_name: Option<&'a str>) -> Result<Self> {
        // That is how `%PDF` begins in base64.
        let media = match data.starts_with("JVBER") {
            true => Self::new(PDF, MediaSource::Base64(data.into()))?,
            false => Self::at(data, MediaKind::Other)?,
        };
        Ok(Self { file_name, ..media })
    }

    /// The refusal of a target that cannot read this.
    pub(crate) fn refusal(&self) -> Ineligible {
        match &self.source {
            MediaSource::Base64(_) => Ineligible::part(&self.media_type),
            MediaSource::Url(_) => Ineligible::part("url"),
        }
    }

    pub(crate) fn name(&self) -> Escaped<&str> {
        Escaped(self.file_name.unwrap_or("document.pdf"))
    }
}

/// Its URL, or its bytes as a data URL.
impl Encode for Media<'_> {
    fn encode(&self, out: &mut String) {
        match &self.source {
            MediaSource::Url(url) => Escaped(url).encode(out),
            MediaSource::Base64(data) => {
                Joined(["data:", &self.media_type, ";base64,", data]).encode(out);
            }
        }
    }
}
