//! Mends the model's own faults in an answer that does not stream. The caller has seen none of it,
//! so it is simply asked for again.

use tower_mend_core::api::{FailureKind, Purpose};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::stream::HeldResponse;
use tower_mend_wire::Dialect;
use tower_mend_wire::correction::default_feedback;

use crate::layer::Settings;
use crate::limit::{OutputLimit, TokensSpent};
use crate::review::{Corrector, Correctors, Review, invalid_calls, review};

pub(crate) async fn answer(settings: &Settings, original: Outgoing, next: &Next) -> Reply {
    let (mut request, mut correctors) = (original.clone(), Correctors::default());
    let (mut spent, mut follows_feedback) = (TokensSpent::default(), false);
    // The last answer that reached its limit, which is better than a failure.
    let mut cut_short: Option<Reply> = None;
    let limit = |spent: &TokensSpent, dialect: Dialect| {
        let (format, total) = (dialect.format(), settings.max_output);
        OutputLimit::of(&original, format, total, spent, "", "")
    };
    loop {
        let response = match next.send(request.clone()).await {
            Ok(response) => response,
            Err(failure) => {
                let raised = request.dialect().filter(|_| cut_short.is_some());
                let too_high = raised.filter(|it| spent.note_refusal(&failure, &request, *it));
                let lowered = too_high.and_then(|dialect| limit(&spent, dialect));
                match request.rewrite(|body| Some(lowered?.for_whole_answer(body))) {
                    Some(()) => continue,
                    None => return cut_short.unwrap_or(Err(failure)),
                }
            }
        };
        request.directives.leave = None;
        let Some(dialect) = request.dialect() else {
            return Ok(response);
        };
        let (format, most_bytes) = (dialect.format(), request.call.limits().output_bytes);
        let held = HeldResponse::read(response, dialect, most_bytes).await?;
        let answer = held.transcript.whole();
        match review(settings, &original, format, &answer, &answer) {
            Review::Nothing => return held.release(follows_feedback),
            Review::Correction(faults) => {
                let corrector = correctors.next(&request.call).and_then(|corrector| {
                    let mut corrected = request.clone();
                    faults
                        .ask_again(&mut corrected, dialect, &held.transcript, &default_feedback)
                        .map_err(|why| GaveUp::Unmendable(why.into()))?;
                    Ok((corrector, corrected))
                });
                (request, follows_feedback) = match corrector {
                    Ok((Corrector::SameRoute, corrected)) => (corrected, true),
                    Ok((Corrector::NextRoute, _)) => (original.clone(), false),
                    Err(reason) => {
                        return Err(held.reject(invalid_calls(&faults).given_up(reason)));
                    }
                };
                request.directives.purpose = Purpose::Correction;
                request.directives.leave =
                    (!follows_feedback).then_some(FailureKind::InvalidOutput);
            }
            Review::MoreTokens => {
                let features = format.features(&request);
                let may_resend = !answer.history().side_effects && !features.kept_by_provider;
                spent.note_first_round(&answer);
                let reply = held.release(follows_feedback);
                if !may_resend || !limit(&spent, dialect).is_some_and(|it| it.can_be_raised()) {
                    return reply;
                }
                (cut_short, spent.raises) = (Some(reply), spent.raises + 1);
                request.rewrite(|body| Some(limit(&spent, dialect)?.for_whole_answer(body)));
                request.directives.purpose = Purpose::Continuation;
            }
        }
    }
}
