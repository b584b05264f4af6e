//! Ids of tool calls that every dialect takes, and that no two calls of a conversation share.

use std::collections::HashSet;

/// The longest call id that Chat takes. The other dialects allow more.
pub(crate) const LONGEST: usize = 40;
/// Mistral takes exactly this many letters and digits, and everyone else takes those too.
const MINTED_LEN: usize = 9;

#[derive(Clone, Debug, Default)]
pub(crate) struct Ids {
    /// Digests, since a conversation's ids outlive its request.
    used: HashSet<u64>,
}

impl Ids {
    /// Keeps `id` from later calls. Says whether it was free.
    pub(crate) fn reserve(&mut self, id: &str) -> bool {
        self.used.insert(digest([id]))
    }

    /// A new id. The same conversation gets the same ones every time, which keeps its prompt cache.
    pub(crate) fn mint(&mut self, seed: &str) -> String {
        let mut state = digest([seed, &self.used.len().to_string()]);
        loop {
            let id = base62(state);
            if self.reserve(&id) {
                return id;
            }
            state = digest([&id]);
        }
    }
}

/// Whether `id` has the form of those that [`Ids::mint`] makes.
pub(crate) fn is_minted_shape(id: &str) -> bool {
    id.len() == MINTED_LEN && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Whether `text` has only what all dialects allow in an id or a name.
pub(crate) fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.bytes().all(is_identifier_byte)
}

pub(crate) fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// FNV-1a. The standard library's hashers may change between releases, and these ids may not.
pub(crate) fn digest<const N: usize>(texts: [&str; N]) -> u64 {
    let bytes = texts
        .into_iter()
        .flat_map(|text| text.bytes().chain([0xFF]));
    bytes.fold(0xCBF2_9CE4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3)
    })
}

/// The nine lowest base-62 digits of `number`, which make an id that every provider takes.
pub(crate) fn base62(mut number: u64) -> String {
    const ALPHABET: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let mut next = || {
        let letter = ALPHABET[(number % 62) as usize];
        number /= 62;
        char::from(letter)
    };
    (0..MINTED_LEN).map(|_| next()).collect()
}
