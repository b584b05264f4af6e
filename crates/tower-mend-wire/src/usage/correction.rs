//! Makes the token counts of a later response describe the message that it was spliced into.

use super::openai::CACHED;
use super::{Reasoning, UsageFields};
use crate::json;

/// How a later response differs from the spliced message, in bytes.
#[derive(Clone, Debug, Default)]
pub struct UsageCorrection {
    /// The first response's own counts, as JSON, if it gave any before it broke.
    pub first_usage: Option<String>,
    /// Whether those counts cover exactly the output that came before the seam.
    pub first_is_final: bool,
    /// What the later request has that the caller's did not.
    pub added_input: usize,
    /// Text and reasoning that the caller had before the seam.
    pub delivered: OutputBytes,
    /// Text and reasoning of the later response that the caller does not get.
    pub skipped: OutputBytes,
    /// All that the later response has written so far.
    pub written: OutputBytes,
}

/// An amount of output.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputBytes {
    /// Text and tool arguments.
    pub text: usize,
    /// Reasoning.
    pub reasoning: usize,
}

/// Roughly, in English and in Chinese.
pub const BYTES_PER_TOKEN: usize = 4;
/// A shorter response says too little about the size of the model's tokens.
const SHORTEST_SAMPLE: usize = 64;

impl UsageFields {
    /// The counts in the event with this `data`, as JSON, if they include the input.
    pub fn find<'a>(&self, data: &'a str) -> Option<&'a str> {
        let mut objects = self.objects.iter().filter_map(|path| json::get(data, path));
        objects.find(|usage| count(usage, self.input) > 0)
    }

    /// All the output tokens in the counts `usage`.
    pub fn output_tokens(&self, usage: &str) -> u64 {
        let reasoning = match self.reasoning {
            Reasoning::Separate(name) => count(usage, name),
            Reasoning::InOutput { .. } => 0,
        };
        count(usage, self.output).saturating_add(reasoning)
    }

    /// The event with this `data`, with counts of zero if it has none. Zeros are then estimated.
    pub fn with_counts(&self, data: String) -> String {
        let path = self.objects.first();
        let Some(path) = path.filter(|path| json::get(&data, path).is_none()) else {
            return data;
        };
        let names = [self.input, self.output].into_iter().chain(self.total);
        let zeros = json::set_all("{}", names.map(|name| (name, "0")));
        json::set(&data, path, &zeros)
    }

    /// The event with this `data`, with its counts corrected. What the provider never counted,
    /// because the first response broke, is estimated.
    pub fn correct(&self, mut data: String, correction: &UsageCorrection) -> String {
        for path in self.objects {
            if let Some(usage) = json::get(&data, path) {
                data = json::set(&data, path, &self.corrected(usage, correction));
            }
        }
        data
    }

    /// The counts `old` of the later response, as they should be for the spliced message.
    fn corrected(&self, old: &str, correction: &UsageCorrection) -> String {
        let usage = self.with_output(old, correction);
        let usage = match &correction.first_usage {
            Some(first) => self.with_first_input(usage, first),
            None => self.without_added_input(usage, correction.added_input),
        };
        let usage = self.with_separate_reasoning(usage, old, correction);
        self.with_total(usage, old)
    }

    /// Adds the output that came before the seam, and takes off what the later response repeated.
    fn with_output(&self, usage: &str, correction: &UsageCorrection) -> String {
        let Some(output) = json::number(usage, self.output) else {
            return usage.to_owned();
        };
        let (delivered, skipped) = (correction.delivered, correction.skipped);
        let rate = self.tokens_per_byte(usage, correction.written);
        let tokens = |bytes: usize| (bytes as f64 * rate).round() as u64;
        let earlier = match (&correction.first_usage, self.reasoning) {
            (Some(first), _) if correction.first_is_final => count(first, self.output),
            (_, Reasoning::Separate(_)) => tokens(delivered.text),
            (_, Reasoning::InOutput { .. }) => {
                tokens(delivered.text + delivered.reasoning.saturating_sub(skipped.reasoning))
            }
        };
        // A translated response that broke after its finish has no counts but zeros.
        let output = match output {
            0 => tokens(correction.written.text),
            counted => counted,
        };
        let output = output.saturating_add(earlier);
        let output = output.saturating_sub(tokens(skipped.text)).max(1);
        json::set(usage, self.output, &output.to_string())
    }

    /// Takes the input from the `first` response, which answered the caller's own request.
    fn with_first_input(&self, mut usage: String, first: &str) -> String {
        for name in self.input_details.iter().chain([&self.input]) {
            usage = match json::get(first, name) {
                Some(value) => json::set(&usage, name, value),
                None => json::remove(&usage, name),
            };
        }
        usage
    }

    /// Estimates the caller's own input, which is never less than what was read from a cache.
    fn without_added_input(&self, usage: String, added_bytes: usize) -> String {
        let Some(input) = json::number(&usage, self.input).filter(|input| *input > 0) else {
            return usage;
        };
        let own = input.saturating_sub((added_bytes / BYTES_PER_TOKEN) as u64);
        let details = self.input_details.iter();
        let cached = details.filter_map(|name| json::number(json::get(&usage, name)?, CACHED));
        let input = cached.fold(own.max(1), u64::max);
        json::set(&usage, self.input, &input.to_string())
    }

    /// Counts the first response's reasoning, which the caller has. The later response's is added
    /// only if the first ended at the seam, as it does at a pause.
    fn with_separate_reasoning(
        &self,
        usage: String,
        old: &str,
        correction: &UsageCorrection,
    ) -> String {
        let (Reasoning::Separate(name), Some(first)) = (self.reasoning, &correction.first_usage)
        else {
            return usage;
        };
        let both = count(first, name).saturating_add(count(old, name));
        match json::get(first, name) {
            _ if correction.first_is_final && both > 0 => {
                json::set(&usage, name, &both.to_string())
            }
            Some(tokens) => json::set(&usage, name, tokens),
            None => usage,
        }
    }

    /// Moves the total by as much as the other counts have moved since `old`.
    fn with_total(&self, usage: String, old: &str) -> String {
        let total = self.total.and_then(|name| json::number(old, name));
        let Some((name, total)) = self.total.zip(total) else {
            return usage;
        };
        let sum = |usage: &str| {
            self.output_tokens(usage)
                .saturating_add(count(usage, self.input))
        };
        let total = total.saturating_add(sum(&usage)).saturating_sub(sum(old));
        json::set(&usage, name, &total.to_string())
    }

    /// The size of the model's tokens, measured on the later response. A short response, or one
    /// with reasoning, gives no fair measure, and the usual size is taken.
    fn tokens_per_byte(&self, usage: &str, written: OutputBytes) -> f64 {
        let hidden = match self.reasoning {
            Reasoning::InOutput { details, name } => {
                json::get(usage, details).map_or(0, |details| count(details, name))
            }
            Reasoning::Separate(_) => 0,
        };
        let rate = count(usage, self.output).saturating_sub(hidden) as f64 / written.text as f64;
        let is_sample = written.text >= SHORTEST_SAMPLE && written.reasoning == 0;
        match is_sample && (0.125..=1.0).contains(&rate) {
            true => rate,
            false => 1.0 / BYTES_PER_TOKEN as f64,
        }
    }
}

fn count(usage: &str, path: &str) -> u64 {
    json::number(usage, path).unwrap_or(0)
}
