//! Puts together an answer that does not stream, if the provider pauses it and gives a token.
//!
//! This happens beneath translation, which has no way to pass a token on.

use tower_mend_core::api::{Failure, FailureKind, Purpose, ResumeMethod};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::Reply;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, ResponseInfo, read_whole};
use tower_mend_wire::{Dialect, data_of};

/// Sends `request` by way of `send`, and again with each token. If a pause cannot be resumed, a
/// caller in the same dialect gets the answer so far with its token, and any other a failure.
pub(crate) async fn whole_answer<F: Future<Output = Reply>>(
    mut request: Outgoing,
    dialect: Dialect,
    send: impl Fn(Outgoing) -> F,
) -> Reply {
    request.directives.follows_pauses = true;
    let mut response = send(request.clone()).await?;
    request.directives.purpose = Purpose::Continuation;
    let unresumed = || Failure::new(FailureKind::Truncated, "the provider paused the answer");
    let failure = loop {
        let paused = { response.body().unread() }.find(|it| it.marks().contains(Marks::PAUSED));
        let Some((paused, pauses)) = paused.zip(dialect.format().pauses()) else {
            return Ok(response);
        };
        let (data, before) = (data_of(&paused), request.body().clone());
        request.rewrite(|body| Some(pauses.with_token(body, &pauses.token(&data)?)));
        // A token that has been used would give the same output again.
        if *request.body() == before || data.len() > request.call.limits().output_bytes {
            break unresumed();
        }
        let mut later = match send(request.clone()).await {
            Ok(later) => later,
            Err(failure) => break unresumed().with_source(failure),
        };
        let Some(Ok(rest)) = later.body_mut().next_event().await else {
            break unresumed();
        };
        let joined = pauses.join_answers(&data, &data_of(&rest)).into();
        let options = ReaderOptions {
            follows_pauses: true,
            ..ReaderOptions::of(&request, dialect, usize::MAX)
        };
        let joined = read_whole(dialect, joined, &options, &mut ResponseInfo::default())?;
        request
            .call
            .resumed(ResumeMethod::Native, paused.text().len(), true);
        later.body_mut().put_back([joined].into());
        later.headers_mut().remove("content-length");
        response = later;
    };
    match request.directives.translated_to {
        Some(_) => Err(failure),
        None => Ok(response),
    }
}
