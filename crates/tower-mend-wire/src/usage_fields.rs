//! Makes the token counts of a later response describe the message that it was spliced into.

use crate::json;

/// Where a dialect's events keep their token counts.
#[derive(Debug)]
pub struct UsageFields {
    /// The paths of the objects that hold them.
    pub(crate) objects: &'static [&'static str],
    pub(crate) input: &'static str,
    pub(crate) output: &'static str,
    pub(crate) total: Option<&'static str>,
    /// The part of `output` that was spent on reasoning, in a dialect that says so.
    pub(crate) reasoning: Option<&'static str>,
    /// Reasoning, in a dialect that leaves it out of `output`.
    pub(crate) separate_reasoning: Option<&'static str>,
    /// The other members that describe the input, such as cache reads.
    pub(crate) input_details: &'static [&'static str],
}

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
        let reasoning = self.separate_reasoning.map_or(0, |path| count(usage, path));
        count(usage, self.output).saturating_add(reasoning)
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

    fn corrected(&self, old: &str, correction: &UsageCorrection) -> String {
        let UsageCorrection {
            delivered, skipped, ..
        } = correction;
        let rate = self.tokens_per_byte(old, correction.written);
        let tokens = |bytes: usize| (bytes as f64 * rate).round() as u64;
        let mut usage = old.to_owned();

        let mut missing = delivered.text;
        if self.separate_reasoning.is_none() {
            missing += delivered.reasoning.saturating_sub(skipped.reasoning);
        }
        let counted = correction
            .first_usage
            .as_ref()
            .filter(|_| correction.first_is_final);
        let missing = counted.map_or(tokens(missing), |first| count(first, self.output));
        if let Some(output) = json::number(old, self.output) {
            let output = output.saturating_add(missing);
            let output = output.saturating_sub(tokens(skipped.text)).max(1);
            usage = json::set(&usage, self.output, &output.to_string());
        }

        if let Some(first) = &correction.first_usage {
            let inputs = self.input_details.iter().chain([&self.input]);
            for name in inputs.chain(&self.separate_reasoning) {
                if let Some(value) = json::get(first, name) {
                    usage = json::set(&usage, name, value);
                } else if Some(*name) != self.separate_reasoning {
                    usage = json::remove(&usage, name);
                }
            }
        } else if let Some(input) = json::number(old, self.input).filter(|input| *input > 0) {
            let added = (correction.added_input / BYTES_PER_TOKEN) as u64;
            let cached = self
                .input_details
                .iter()
                .filter_map(|name| json::number(json::get(old, name)?, "cached_tokens"));
            let input = cached.fold(input.saturating_sub(added).max(1), u64::max);
            usage = json::set(&usage, self.input, &input.to_string());
        }

        if let Some((first, path)) = counted.zip(self.separate_reasoning) {
            let both = count(first, path).saturating_add(count(old, path));
            if both > 0 {
                usage = json::set(&usage, path, &both.to_string());
            }
        }

        let Some((path, total)) = self
            .total
            .and_then(|path| Some((path, json::number(old, path)?)))
        else {
            return usage;
        };
        let sum = |usage: &str| {
            self.output_tokens(usage)
                .saturating_add(count(usage, self.input))
        };
        let total = total.saturating_add(sum(&usage)).saturating_sub(sum(old));
        json::set(&usage, path, &total.to_string())
    }

    /// The later response is a sample of this very text, unless its count has more than text in it.
    fn tokens_per_byte(&self, usage: &str, written: OutputBytes) -> f64 {
        let hidden = self.reasoning.map_or(0, |path| count(usage, path));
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
