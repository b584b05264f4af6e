//! What providers' errors mean. The first row that fits decides, and an error that none fits is
//! `Server`. To add one, add a row here and an example to `tests/tests/servers/errors.txt`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::rule::{ErrorFacts, Rule, Source, rule};
use crate::errors::FailureKind::{
    Auth, ContextOverflow, InvalidRequest, Overloaded, Quota, RateLimited, Refused, Server,
};

const HTTP: Source = Source("any", "the status's own meaning");
const ANTHROPIC: Source = Source("Anthropic", "its errors page; the `anthropic` SDK's types");
const BEDROCK: Source = Source("Bedrock", "aws-sdk-go-v2, bedrockruntime/types/errors.go");
const DASHSCOPE: Source = Source("DashScope", "help.aliyun.com/en/model-studio/error-code");
const DEEPSEEK: Source = Source("DeepSeek", "platform.deepseek.com/api-docs, error codes");
const GEMINI: Source = Source("Gemini", "ai.google.dev, API errors; gemini-cli");
const GROQ: Source = Source(
    "Groq",
    "console.groq.com/docs, flex processing and spend limits",
);
const KIMI: Source = Source("Moonshot", "platform.kimi.ai/docs/api/errors");
const KIMI_CODE: Source = Source("Moonshot", "kimi.com/code/docs, error reference");
const MINIMAX: Source = Source(
    "MiniMax",
    "platform.minimax.io/docs/api-reference/errorcode",
);
const NEW_API: Source = Source("one-api relays", "QuantumNous/new-api, types/error.go");
const ONE_API: Source = Source("one-api relays", "songquanpeng/one-api, monitor/manage.go");
const OPENAI: Source = Source(
    "OpenAI",
    "its errors page; the `openai` SDK's `ResponseError`",
);
const OPENROUTER: Source = Source(
    "OpenRouter",
    "OpenRouterTeam/docs, errors-and-debugging.mdx",
);
const VERTEX: Source = Source("Vertex", "cloud.google.com/vertex-ai, error code 429");
const ZHIPU: Source = Source("Zhipu", "docs.z.ai/api-reference/api-code");

const fn recorded(provider: &'static str) -> Source {
    Source(provider, "a recorded response")
}

const fn reported(provider: &'static str) -> Source {
    Source(provider, "public bug reports and clients' source")
}

/// The status of an error inside a response that names no status of its own.
const IN_STREAM: u16 = 200;
const NOT_5XX: RangeInclusive<u16> = 200..=499;

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    // A request that is larger than the whole limit, which no wait can help.
    rule(ContextOverflow, reported("OpenAI, Groq")).statuses(NOT_5XX).only_if(asks_more_than_the_limit),

    // Money, or a window of hours or more. These come under any status, most often 429.
    rule(Quota, ANTHROPIC).codes(&["billing_error", "*_spend_limit_reached", "linked_organization_billing_unavailable"]),
    rule(Quota, ANTHROPIC).statuses(NOT_5XX).words(&["you have reached your specified", "credit balance is too low"]),
    rule(Quota, OPENAI).codes(&["billing_hard_limit_reached", "billing_not_active", "credit_balance_exhausted"]),
    rule(Quota, OPENAI).codes(&["*_spend_limit_exceeded", "organization_usage_limit_exceeded"]),
    rule(Quota, reported("OpenAI")).codes(&["usage_limit_reached", "usage_not_included"]),
    rule(Quota, GEMINI).only_if(names_a_daily_quota),
    rule(Quota, GEMINI).codes(&["RESOURCE_EXHAUSTED"]).only_if(has_a_limit_of_zero),
    rule(Quota, reported("Gemini")).words(&["monthly spending cap"]),
    rule(Quota, GROQ).codes(&["blocked_api_access"]),
    rule(Quota, DEEPSEEK).words(&["insufficient balance"]),
    rule(Quota, DASHSCOPE).codes(&["Arrearage", "AllocationQuota.FreeTierOnly", "CommodityNotPurchased", "*BillOverdue"]),
    rule(Quota, DASHSCOPE).words(&["free allocated quota exceeded"]),
    rule(Quota, reported("DashScope")).words(&["hour allocated quota", "week allocated quota", "month allocated quota"]),
    rule(Quota, ZHIPU).codes(&["1113", "1304", "1308", "1309"]),
    rule(Quota, reported("Zhipu")).codes(&["1310", "1311", "1314", "1315", "1316", "1317", "1318", "1319", "1320", "1321"]),
    rule(Quota, MINIMAX).codes(&["1008", "2056"]),
    rule(Quota, reported("Moonshot")).codes(&["exceeded_current_quota_error"]),
    rule(Quota, reported("Moonshot")).words(&["tpd rate limit"]).only_if(has_no_short_hint),
    rule(Quota, KIMI_CODE).words(&["reached your usage limit", "monthly usage limit"]).only_if(has_no_short_hint),
    rule(Quota, reported("xAI")).words(&["used all available credits", "run out of credits"]),
    rule(Quota, reported("Bedrock")).words(&["too many tokens per day"]).only_if(has_no_short_hint),
    rule(Quota, reported("OpenRouter")).words(&["free-models-per-day"]).only_if(has_no_short_hint),
    rule(Quota, OPENROUTER).codes(&["token_limit_exceeded"]).status(400),
    rule(Quota, NEW_API).codes(&["insufficient_user_quota", "pre_consume_token_quota_failed"]),
    rule(Quota, reported("one-api relays")).words(&["额度已用尽", "额度不足", "余额不足", "quota is not enough"]),

    // OpenAI's code for an empty account is others' code for a limit on each minute.
    rule(RateLimited, DASHSCOPE).codes(&["insufficient_quota"]).words(&["#token-limit", "allocated quota exceeded"]),
    rule(Quota, OPENAI).codes(&["insufficient_quota"]).only_if(has_no_short_hint),
    rule(RateLimited, reported("Azure")).codes(&["insufficient_quota"]),

    // The provider's own load, sent as if it were the caller's fault.
    rule(Overloaded, KIMI_CODE).words(&["engine is currently overloaded"]),
    rule(Overloaded, reported("Moonshot")).codes(&["engine_overloaded_error"]),
    rule(Overloaded, reported("Zhipu")).codes(&["1305"]),
    rule(Overloaded, reported("Mistral")).codes(&["service_tier_capacity_exceeded", "3505"]),
    rule(Overloaded, BEDROCK).codes(&["ModelNotReadyException"]),
    rule(Overloaded, reported("NVIDIA")).words(&["degraded function"]),
    rule(Overloaded, VERTEX).status(429).words(&["resource exhausted. please try again later"]).only_if(names_no_quota),
    rule(Overloaded, reported("Google, Azure")).codes(&["MODEL_CAPACITY_EXHAUSTED", "no_capacity", "NoCapacity"]),

    // About this request alone, so no wait helps it and no other call need wait.
    rule(InvalidRequest, reported("Anthropic")).words(&["extra usage is required for long context"]).about_the_request(),
    // OpenAI has no room on the tier that this request chose, and will have later.
    rule(Server, reported("OpenAI")).codes(&["resource_unavailable"]).about_the_request(),

    // The model's output is at fault and not the request, so another sample may do.
    rule(Server, recorded("Groq")).codes(&["tool_use_failed", "json_validate_failed", "output_parse_failed"]).about_the_request(),
    rule(Server, reported("OpenAI, Bedrock")).words(&["model produced invalid", "model generated invalid"]).about_the_request(),

    rule(RateLimited, HTTP).status(429),

    // Codes that mean the same under any other status.
    rule(ContextOverflow, OPENAI).codes(&["context_length_exceeded"]),
    rule(ContextOverflow, recorded("llama.cpp")).codes(&["exceed_context_size_error"]),
    rule(ContextOverflow, recorded("Perplexity")).codes(&["too_many_prompt_tokens"]),
    rule(ContextOverflow, reported("Zhipu")).codes(&["1261"]),
    rule(ContextOverflow, recorded("Cohere")).statuses(200..=400).codes(&["TOO_MANY_TOKENS"]),
    rule(ContextOverflow, NEW_API).codes(&["prompt_tokens_too_large"]),
    rule(Auth, ANTHROPIC).codes(&["authentication_error"]),
    rule(Auth, recorded("OpenAI, Gemini")).codes(&["invalid_api_key", "API_KEY_INVALID"]),
    rule(Auth, OPENROUTER).codes(&["authentication"]),
    rule(Auth, DASHSCOPE).codes(&["InvalidApiKey"]),
    rule(Auth, KIMI).codes(&["invalid_authentication_error", "incorrect_api_key_error"]),
    rule(Auth, ZHIPU).status(401).codes(&["1002"]),
    rule(Auth, ZHIPU).codes(&["1110", "1111", "1112", "1121", "1220"]),
    rule(Auth, MINIMAX).codes(&["1004", "2049"]),
    rule(Auth, ONE_API).codes(&["account_deactivated"]),
    rule(InvalidRequest, ANTHROPIC).codes(&["*workspace_policy*"]),
    rule(Refused, OPENAI).codes(&["bio_policy", "*_policy_violation", "moderation_blocked"]),
    rule(Refused, reported("Azure")).codes(&["content_filter", "ResponsibleAIPolicyViolation"]),
    rule(Refused, OPENROUTER).codes(&["refusal"]),
    rule(Refused, reported("DashScope")).codes(&["DataInspectionFailed", "data_inspection_failed"]),
    rule(Refused, ZHIPU).codes(&["1300", "1301"]),
    rule(Refused, MINIMAX).codes(&["1026", "1027"]),
    rule(Refused, NEW_API).codes(&["sensitive_words_detected", "prompt_blocked"]),
    rule(RateLimited, ANTHROPIC).codes(&["rate_limit_error", "ramp_limit_exceeded", "*rate_limit_exceeded"]),
    rule(RateLimited, recorded("Azure")).codes(&["RateLimitReached"]),
    rule(RateLimited, reported("OpenRouter")).codes(&["in_flight_budget_exhausted"]),
    rule(RateLimited, reported("Moonshot")).codes(&["rate_limit_reached_error"]),
    rule(RateLimited, DASHSCOPE).codes(&["Throttling*", "LimitRequests", "limit_requests", "limit_burst_rate"]),
    rule(RateLimited, BEDROCK).codes(&["ServiceQuotaExceededException"]),
    rule(RateLimited, ZHIPU).codes(&["1302", "1303"]),
    rule(RateLimited, MINIMAX).codes(&["1002", "1039", "1041", "2045"]),
    rule(Overloaded, ANTHROPIC).codes(&["overloaded_error"]),
    rule(Overloaded, OPENAI).codes(&["server_is_overloaded"]),
    rule(Overloaded, GROQ).codes(&["capacity_exceeded"]),
    rule(Overloaded, OPENROUTER).codes(&["provider_overloaded"]),
    rule(Overloaded, NEW_API).codes(&["get_channel_failed", "channel:no_available_key"]),
    rule(Server, ANTHROPIC).codes(&["cmek_key_unreachable", "request_body_timeout", "*_check_unavailable"]).statuses(NOT_5XX),
    rule(Server, BEDROCK).codes(&["ModelErrorException", "ModelStreamErrorException", "ModelTimeoutException"]),
    rule(Server, ZHIPU).codes(&["1120", "1230", "1234"]),

    // Words, where a provider gives nothing else.
    rule(Quota, OPENROUTER).codes(&["payment_required"]),
    rule(Quota, HTTP).status(402),
    rule(ContextOverflow, recorded("Anthropic, Ollama")).statuses(NOT_5XX).words(&["prompt is too long", "prompt too long", "exceed context limit"]),
    rule(ContextOverflow, recorded("OpenAI, DeepSeek")).statuses(NOT_5XX).words(&["maximum context length", "exceeds the context window"]),
    rule(ContextOverflow, recorded("Vertex")).statuses(NOT_5XX).words(&["exceeds the maximum number of tokens"]),
    rule(ContextOverflow, KIMI).statuses(NOT_5XX).words(&["input token length too long", "exceeded model token limit"]),
    rule(ContextOverflow, DASHSCOPE).statuses(NOT_5XX).words(&["range of input length should be"]),
    rule(ContextOverflow, reported("xAI")).statuses(NOT_5XX).words(&["maximum prompt length"]),
    rule(ContextOverflow, reported("Bedrock")).statuses(NOT_5XX).words(&["input is too long", "input tokens exceeded"]),
    rule(ContextOverflow, reported("Groq")).statuses(NOT_5XX).words(&["reduce the length of the messages"]),
    rule(ContextOverflow, reported("Mistral, vLLM")).statuses(NOT_5XX).words(&["too large for model with", "maximum model length"]),
    rule(ContextOverflow, reported("local servers")).statuses(NOT_5XX).words(&["than the context length", "available context size", "context length exceeded"]),
    rule(ContextOverflow, reported("SGLang")).statuses(NOT_5XX).words(&["model's context length", "maximum allowed length"]),
    rule(ContextOverflow, reported("MiniMax, Copilot")).statuses(NOT_5XX).words(&["context window exceeds limit", "prompt token count of"]),
    rule(Auth, recorded("xAI, Gemini")).statuses(NOT_5XX).words(&["incorrect api key", "api key not valid"]),
    rule(Auth, ONE_API).statuses(NOT_5XX).words(&["organization has been disabled"]),
    rule(Refused, OPENROUTER).statuses(NOT_5XX).words(&["was flagged"]),
    rule(Refused, KIMI).statuses(NOT_5XX).words(&["considered high risk"]),
    rule(Refused, reported("DeepSeek")).words(&["content exists risk"]),
    rule(Refused, reported("xAI")).words(&["violates usage guidelines"]),
    rule(Refused, reported("DashScope")).words(&["may contain inappropriate content"]),
    rule(Refused, reported("Anthropic, Azure")).words(&["content filtering policy", "content management policy"]),
    // A policy that is new to us must not be talked past either.
    rule(Refused, reported("OpenAI")).statuses(200..=400).codes(&["*_policy", "*safety*", "*moderation*", "*guardrail*"]),
    rule(RateLimited, reported("Moonshot")).statuses(200..=500).words(&["concurrent request limit", "concurrency limit"]),
    rule(RateLimited, reported("relays")).statuses(200..=500).words(&["too many requests", "rate limit exceeded", "rate limit reached", "rate-limited"]),
    rule(Overloaded, reported("one-api relays")).words(&["负载已饱和", "无可用渠道"]),
    rule(Overloaded, reported("Groq")).status(IN_STREAM).words(&["overloaded", "over capacity"]),

    // Requests that can never work, though the status blames the server.
    rule(InvalidRequest, recorded("llama.cpp")).words(&["requires --", "json.exception.parse_error"]),
    rule(InvalidRequest, NEW_API).status(500).codes(&["invalid_request", "bad_request_body", "convert_request_failed", "invalid_api_type", "model_price_error"]),
    rule(InvalidRequest, MINIMAX).codes(&["1042", "2013"]),

    // Codes that stand in for the status of an error inside a 200.
    rule(RateLimited, GEMINI).status(IN_STREAM).codes(&["RESOURCE_EXHAUSTED"]),
    rule(RateLimited, reported("OpenAI")).status(IN_STREAM).codes(&["slow_down", "too_many_requests"]),
    rule(Overloaded, GEMINI).status(IN_STREAM).codes(&["UNAVAILABLE"]),
    rule(Overloaded, BEDROCK).status(IN_STREAM).codes(&["ServiceUnavailableException"]),
    rule(Overloaded, reported("OpenAI, llama.cpp")).status(IN_STREAM).codes(&["service_unavailable", "unavailable_error"]),
    rule(Auth, ANTHROPIC).status(IN_STREAM).codes(&["permission_error"]),
    rule(Auth, GEMINI).status(IN_STREAM).codes(&["PERMISSION_DENIED", "UNAUTHENTICATED"]),
    rule(Auth, DASHSCOPE).status(IN_STREAM).codes(&["*AccessDenied*", "access_denied"]),
    rule(InvalidRequest, OPENAI).status(IN_STREAM).codes(&["invalid*", "unsupported*", "*not_found*", "data_residency_mismatch"]),
    rule(InvalidRequest, OPENAI).status(IN_STREAM).codes(&["image_*", "empty_image_file", "failed_to_download_image"]),
    rule(InvalidRequest, OPENROUTER).status(IN_STREAM).codes(&["*_too_large", "string_too_long", "max_tokens_exceeded", "precondition_failed", "unprocessable"]),
    rule(InvalidRequest, GEMINI).status(IN_STREAM).codes(&["FAILED_PRECONDITION"]),
    rule(InvalidRequest, BEDROCK).status(IN_STREAM).codes(&["ValidationException", "*NotFound*"]),
    rule(InvalidRequest, ZHIPU).status(IN_STREAM).codes(&["1210", "1211", "1212", "1213", "1214", "1215", "1221", "1222"]),
    rule(Server, ANTHROPIC).status(IN_STREAM).codes(&["api_error", "timeout_error"]),
    rule(Server, OPENAI).status(IN_STREAM).codes(&["server_error", "vector_store_timeout"]),

    // The status alone.
    rule(Auth, HTTP).status(401),
    rule(Auth, HTTP).status(403),
    rule(Server, HTTP).status(408),
    rule(Overloaded, GROQ).status(498),
    rule(Server, GEMINI).status(499),
    rule(InvalidRequest, HTTP).statuses(300..=499),
    rule(InvalidRequest, HTTP).status(501),
    rule(Overloaded, HTTP).status(503),
    rule(InvalidRequest, HTTP).status(505),
    rule(Overloaded, ANTHROPIC).status(529),
    rule(Server, HTTP).statuses(500..=999),
];

/// A server that asks for a short wait has a limit that a short wait helps.
fn has_no_short_hint(error: &ErrorFacts<'_>) -> bool {
    error.hint.is_none_or(|hint| hint > Duration::from_secs(60))
}

fn names_a_daily_quota(error: &ErrorFacts<'_>) -> bool {
    let is_daily = |quota: &String| quota.contains("PerDay") || quota.contains("Daily");
    let is_googles = error.body.codes.iter().any(|it| it == "RESOURCE_EXHAUSTED");
    error.body.quotas.iter().any(is_daily) || (is_googles && error.body.prose.contains(" per day"))
}

fn names_no_quota(error: &ErrorFacts<'_>) -> bool {
    error.body.quotas.is_empty()
}

fn has_a_limit_of_zero(error: &ErrorFacts<'_>) -> bool {
    numbers_after("limit:", error).any(|limit| limit == 0)
}

/// `Limit 30000, Requested 41000`.
fn asks_more_than_the_limit(error: &ErrorFacts<'_>) -> bool {
    let mut pairs = numbers_after("limit", error).zip(numbers_after("requested", error));
    pairs.any(|(limit, requested)| requested > limit)
}

fn numbers_after<'a>(word: &'a str, error: &ErrorFacts<'a>) -> impl Iterator<Item = u64> + use<'a> {
    error.body.prose.split(word).skip(1).filter_map(|rest| {
        let numeral = rest.trim_start_matches([' ', '~']).chars();
        let numeral = numeral.take_while(|next| next.is_ascii_digit() || *next == ',');
        let digits: String = numeral.filter(char::is_ascii_digit).collect();
        digits.parse().ok()
    })
}
