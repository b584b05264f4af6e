use std::fmt;
use std::sync::Arc;

use tower_mend_core::api::{Answer, EventBody, Failure, FailureKind, Finish, Notice, Purpose};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, Next, Reply};
use tower_mend_wire::event::HeldEvents;
use tower_mend_wire::{Dialect, FollowUp, Transcript};

use crate::review::{Checks, Faults};
use crate::{Check, obstacle};

const NOT_RUN: &str =
    "Not run, because another call in this turn was invalid. Make this call again.";

/// Passes only answers that meet its [`Check`]s, and asks the model to correct others.
///
/// When the corrections are spent it fails with [`FailureKind::InvalidOutput`], whose `message` is
/// the last error and whose `partial` is the last answer. An answer that the output limit cut off
/// fails at once, since asking again would end the same way.
///
/// ```
/// use tower_mend_validate::{Check, ValidateLayer};
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     quantity: u32,
/// }
///
/// let brief = Check::new(|text| if text.len() < 280 { Ok(()) } else { Err("it is too long") });
/// let layer = ValidateLayer::new().text(brief).tool("place_order", Check::parses::<Order>());
/// ```
#[derive(Clone)]
pub struct ValidateLayer {
    checks: Checks,
    corrections: u32,
    pass_unknown: bool,
    wording: Arc<dyn Fn(&str) -> String + Send + Sync>,
}

impl ValidateLayer {
    /// No checks yet, and up to two corrections.
    pub fn new() -> Self {
        Self {
            checks: Checks::default(),
            corrections: 2,
            pass_unknown: false,
            wording: Arc::new(|error| {
                format!(
                    "That did not pass validation:\n\n{error}\n\nPlease give it again in full, corrected."
                )
            }),
        }
    }

    /// Adds a check of the text of answers that call no tool.
    #[must_use]
    pub fn text(mut self, check: Check) -> Self {
        self.checks.text.push(check);
        self
    }

    /// Adds a check of the arguments of each call to the tool `name`.
    #[must_use]
    pub fn tool(mut self, name: impl Into<String>, check: Check) -> Self {
        self.checks.tools.push((name.into(), check));
        self
    }

    /// How often one route is asked to correct its answer: twice by default.
    #[must_use]
    pub fn corrections(mut self, most: u32) -> Self {
        self.corrections = most;
        self
    }

    /// Writes the feedback that the model gets, given a check's error.
    #[must_use]
    pub fn wording(mut self, wording: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.wording = Arc::new(wording);
        self
    }

    /// Whether a `POST` in no known dialect, such as one for embeddings, passes unchecked. By
    /// default it is refused, since it may be for an answer that was meant to be checked.
    #[must_use]
    pub fn pass_unknown(mut self, pass: bool) -> Self {
        self.pass_unknown = pass;
        self
    }

    async fn validate(&self, mut request: Outgoing, next: &Next) -> Reply {
        if request.directives.purpose == Purpose::Continuation {
            let summary = "the rest of an answer cannot be validated alone; send the request without `Resume`";
            return Err(Failure::new(FailureKind::InvalidRequest, summary));
        }
        let mut admitted = request.dialect();
        if let Some(dialect) = admitted {
            self.admit(&request, dialect)?;
        }
        request.directives.needs_dialect = !self.pass_unknown;
        request.directives.hold_whole = true;
        request.directives.remembered_above = true;
        let (call, mut corrections) = (request.call.clone(), self.corrections);
        loop {
            let mut response = next.send(request.clone()).await?;
            let Some(dialect) = request.dialect() else {
                return Ok(response);
            };
            // A dialect that is only set on `ClassifyLayer` was not known above.
            if admitted.replace(dialect).is_none() {
                self.admit(&request, dialect)?;
            }
            let transcript = hold(response.body_mut(), dialect, call.limits().output_bytes).await?;
            let answer = transcript.whole();
            let failure = match (answer.finish(), self.checks.review(&answer)) {
                (Some(Finish::Length), _) => invalid(
                    "the output token limit cut the answer off; raise that limit",
                    None,
                ),
                (Some(Finish::Refused), _) => {
                    Failure::new(FailureKind::Refused, "the model declined to answer")
                }
                (_, None) => return Ok(response),
                (_, Some(faults)) => {
                    call.record(Notice::OutputRejected);
                    let reason = if call.requests_left() == 0 {
                        GaveUp::Requests
                    } else if corrections == 0 {
                        GaveUp::Tries
                    } else if let Err(why) =
                        self.correct(&mut request, dialect, &transcript, &faults)
                    {
                        GaveUp::Unmendable(why.into())
                    } else {
                        corrections -= 1;
                        continue;
                    };
                    invalid("the answer failed validation", Some(faults.message())).given_up(reason)
                }
            };
            return Err(with_answer(failure, answer));
        }
    }

    fn admit(&self, request: &Outgoing, dialect: Dialect) -> Result<(), Failure> {
        obstacle::to_validating(request, dialect.format(), &self.checks).map_or(Ok(()), |why| {
            Err(Failure::new(FailureKind::InvalidRequest, why))
        })
    }

    /// Adds the faulty turn and its feedback to `request`. Each tool call needs a result.
    fn correct(
        &self,
        request: &mut Outgoing,
        dialect: Dialect,
        transcript: &Transcript,
        faults: &Faults<'_>,
    ) -> Result<(), &'static str> {
        let format = dialect.format();
        obstacle::to_correcting(request, format, transcript.so_far()).map_or(Ok(()), Err)?;
        let turn = format.turn(transcript);
        request.directives.purpose = Purpose::Correction;
        let rewritten = request.rewrite(|body| match faults {
            Faults::Text(error) => {
                format.extend(body, &turn, FollowUp::User(&(self.wording)(error)))
            }
            Faults::Calls(calls) => {
                let feedback = |error: &Option<String>| {
                    error.as_deref().map_or(NOT_RUN.to_owned(), &*self.wording)
                };
                let errors: Vec<_> = calls
                    .iter()
                    .map(|(call, error)| (*call, feedback(error)))
                    .collect();
                format.extend(body, &turn, FollowUp::ToolErrors(&errors))
            }
        });
        rewritten.ok_or("the request has no conversation to add feedback to")
    }
}

/// Reads `body` to its end, and puts it back.
async fn hold(body: &mut EventBody, dialect: Dialect, limit: usize) -> Result<Transcript, Failure> {
    let (mut transcript, mut held) = (Transcript::default(), HeldEvents::default());
    while let Some(next) = body.next_event().await {
        let kept = next.and_then(|event| {
            transcript.push_within(&event, limit)?;
            Ok(held.push(event, limit)?)
        });
        kept.map_err(|failure| with_answer(failure, transcript.partial(dialect)))?;
    }
    body.put_back(held.take());
    Ok(transcript)
}

fn invalid(summary: &'static str, message: Option<String>) -> Failure {
    let mut failure = Failure::new(FailureKind::InvalidOutput, summary);
    failure.details_mut().message = message;
    failure
}

fn with_answer(failure: Failure, answer: Answer) -> Failure {
    match answer.history().side_effects {
        true => failure.unsendable().with_partial(answer),
        false => failure.with_partial(answer),
    }
}

impl Default for ValidateLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[doc(hidden)]
impl Handler for ValidateLayer {
    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(self.validate(request, next))
    }
}

impl fmt::Debug for ValidateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidateLayer")
            .field("checks", &self.checks)
            .field("corrections", &self.corrections)
            .field("pass_unknown", &self.pass_unknown)
            .finish_non_exhaustive()
    }
}

/// The service of [`ValidateLayer`].
#[derive(Clone, Debug)]
pub struct Validate(Next);

tower_mend_core::shell!(Validate from ValidateLayer);
