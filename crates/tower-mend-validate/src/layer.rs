use std::sync::Arc;

use tower_mend_core::api::{Answer, Failure, FailureKind, Finish, Purpose};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_core::stream::{Corrections, HeldResponse};
use tower_mend_wire::Dialect;
use tower_mend_wire::correction::{DEFAULT_CORRECTIONS, Faults, default_feedback};

use crate::Check;

/// Passes only answers that meet its [`Check`]s, and asks the model to correct others.
///
/// When the corrections are spent it fails with [`FailureKind::InvalidOutput`], whose `message` is
/// the last error and whose `partial` is the last answer. An answer that the output limit cut off
/// fails at once, since asking again would end the same way.
///
/// An answer also fails at once if it has an unusual finish such as `pause_turn`, if it follows
/// your own prefill, if the provider keeps the conversation, or if the provider ran an MCP tool.
/// After an MCP tool no fallback is tried either, since the tool could run twice. A refusal is
/// `Refused`. Tool arguments that stop halfway never pass. Each correction counts against the
/// call's requests.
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
    text_checks: Vec<Check>,
    tool_checks: Vec<(String, Check)>,
    corrections: u32,
    pass_unknown: bool,
    wording: Arc<dyn Fn(&str) -> String + Send + Sync>,
}

impl ValidateLayer {
    /// No checks yet, and up to two corrections.
    pub fn new() -> Self {
        Self {
            text_checks: Vec::new(),
            tool_checks: Vec::new(),
            corrections: DEFAULT_CORRECTIONS,
            pass_unknown: false,
            wording: Arc::new(default_feedback),
        }
    }

    /// Adds a check of the text of answers that call no tool.
    #[must_use]
    pub fn text(mut self, check: Check) -> Self {
        self.text_checks.push(check);
        self
    }

    /// Adds a check of the arguments of each call to the tool `name`.
    #[must_use]
    pub fn tool(mut self, name: impl Into<String>, check: Check) -> Self {
        self.tool_checks.push((name.into(), check));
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
            return Err(Failure::invalid(summary));
        }
        let mut admitted = request.dialect();
        if let Some(dialect) = admitted {
            self.admit(&request, dialect)?;
        }
        request.directives.needs_dialect = !self.pass_unknown;
        request.directives.hold_whole = true;
        request.directives.remembered_above = true;
        let (call, mut corrections) = (request.call.clone(), Corrections::new(self.corrections));
        loop {
            let response = next.send(request.clone()).await?;
            let Some(dialect) = request.dialect() else {
                return Ok(response);
            };
            // A dialect that is only set on `ClassifyLayer` was not known above.
            if admitted.replace(dialect).is_none() {
                self.admit(&request, dialect)?;
            }
            let held = HeldResponse::read(response, dialect, call.limits().output_bytes).await?;
            let answer = held.transcript.whole();
            let failure = match (answer.finish(), self.review(&answer)) {
                (Some(Finish::Length), _) => invalid_output(
                    "the output token limit cut the answer off; raise that limit",
                    None,
                ),
                (Some(Finish::Refused), _) => {
                    Failure::new(FailureKind::Refused, "the model declined to answer")
                }
                (_, None) => return held.release(corrections.were_asked()),
                (_, Some(faults)) => {
                    let asked = corrections.next(&call).and_then(|()| {
                        faults
                            .ask_again(&mut request, dialect, &held.transcript, &*self.wording)
                            .map_err(|why| GaveUp::Unmendable(why.into()))
                    });
                    let Err(reason) = asked else {
                        request.directives.purpose = Purpose::Correction;
                        continue;
                    };
                    let summary = "the answer failed validation";
                    invalid_output(summary, Some(faults.message())).given_up(reason)
                }
            };
            return Err(held.reject(failure));
        }
    }

    /// Refuses a request whose answer could not be checked.
    fn admit(&self, request: &Outgoing, dialect: Dialect) -> Result<(), Failure> {
        let features = dialect.format().features(request);
        let why = if dialect.format().choices(request) > 1 {
            "only a request for one choice can be validated"
        } else if features.answered_later {
            "a background request must stream to be validated, since its response has no answer yet"
        } else if features.prefilled && !self.text_checks.is_empty() {
            // Servers differ in whether the answer goes on from that text, repeats it or ignores it.
            "text cannot be validated after a prefill; end the conversation with a user's turn"
        } else {
            return Ok(());
        };
        Err(Failure::invalid(why))
    }

    /// A turn that calls tools is not the final answer, so its text is not checked.
    fn review(&self, answer: &Answer) -> Option<Faults> {
        if answer.tool_calls().is_empty() && answer.unfinished_tool_calls().is_empty() {
            let mut checks = self.text_checks.iter();
            let error = checks.find_map(|check| check.error_in_text(answer.text()));
            return error.map(Faults::Text);
        }
        Faults::in_calls(answer, |call| {
            let mut checks = self
                .tool_checks
                .iter()
                .filter(|(name, _)| *name == call.name);
            checks.find_map(|(_, check)| check.error_in_arguments(&call.arguments))
        })
    }
}

fn invalid_output(summary: &'static str, message: Option<String>) -> Failure {
    let mut failure = Failure::new(FailureKind::InvalidOutput, summary);
    failure.details_mut().message = message;
    failure
}

impl Default for ValidateLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[doc(hidden)]
impl Handler for ValidateLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Validate);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(self.validate(request, next))
    }
}

tower_mend_core::opaque_debug!(
    ValidateLayer,
    text_checks,
    tool_checks,
    corrections,
    pass_unknown
);

/// The service of [`ValidateLayer`].
#[derive(Clone, Debug)]
pub struct Validate(Next);

tower_mend_core::shell!(Validate from ValidateLayer);
