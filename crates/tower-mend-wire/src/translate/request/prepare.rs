//! Brings a request within what its target can be told, so that writing it cannot fail.

use std::borrow::Cow;

use super::schema::{Subset, Totals, Unenforceable, enforceable};
use super::{Media, OutputFormat, Request, Strict, is_blank};
use crate::endpoint::Platform;
use crate::fit::{Drops, Ineligible, ROOT_UNION, Result, without_root_union};
use crate::json::{self, Tree, unescape};
use crate::translate::Target;
use crate::translate::answer::MOST_STOP_BYTES;

/// What a dialect's requests can say.
pub(crate) struct Capabilities {
    pub(crate) most_stops: usize,
    /// Whether a stop string can be only whitespace.
    pub(crate) blank_stops: bool,
    /// Whether instructions can stand among the turns.
    pub(crate) system_turns: bool,
    /// Whether a call's arguments are an object and its result can be marked as a failure. If not,
    /// both are plain strings.
    pub(crate) structured_calls: bool,
    /// Whether a call's result can hold more than text.
    pub(crate) media_in_results: bool,
    /// Whether the model can be told to make one call at most.
    pub(crate) single_call: bool,
    pub(crate) names_start_with_letter: bool,
    /// Whether the choice can be limited to some of the tools.
    pub(crate) allowed_tools: bool,
    /// Whether a tool's schema can have alternatives at its root.
    pub(crate) root_unions: bool,
    /// Whether JSON can be asked for without a schema that is enforced.
    pub(crate) lax_formats: bool,
    pub(crate) schemas: Subset,
    pub(crate) reads: fn(&Media<'_>, Platform) -> bool,
}

impl Request<'_> {
    pub(crate) fn prepare(
        &mut self,
        can: &Capabilities,
        target: &Target<'_>,
        drops: &mut Drops<'_>,
    ) -> Result {
        self.prepare_conversation(can, target.platform, drops)?;
        self.tools.fit(can, drops)?;
        self.prepare_schemas(can, target, drops)?;
        let most_stops = if target.takes_stops {
            can.most_stops
        } else {
            0
        };
        for stop in std::mem::take(&mut self.stops) {
            match self.stops.len() < most_stops && (can.blank_stops || !is_blank(stop.0)) {
                true => self.stops.push(stop),
                false => self.emulated_stops.push(unescape(stop.0)),
            }
        }
        if self.emulated_stops.iter().map(String::len).sum::<usize>() > MOST_STOP_BYTES {
            drops.refuse(self.names.stops)?;
            self.emulated_stops.clear();
        }
        self.first_call_only = !can.single_call && self.tools.allow_one_call();
        if self.first_call_only {
            drops.add(self.names.single_call);
        }
        if let Some(most) = target.output_limit {
            self.output_limit = self.output_limit.map(|limit| limit.min(most));
        }
        if !target.takes_effort && self.effort.take().is_some() {
            drops.add(self.names.effort);
        }
        // The large providers' recent models refuse any temperature.
        if self.is_greedy
            && !matches!(
                target.platform,
                Platform::Other | Platform::Mistral | Platform::DeepSeek
            )
        {
            self.is_greedy = false;
            drops.add("temperature");
        }
        Ok(())
    }

    fn prepare_conversation(
        &mut self,
        can: &Capabilities,
        platform: Platform,
        drops: &mut Drops<'_>,
    ) -> Result {
        let conversation = &mut self.conversation;
        conversation.finish()?;
        if !can.system_turns {
            conversation.hoist_system_turns(drops);
        }
        self.ids = conversation.fit_ids();
        for call in conversation.calls_mut() {
            call.name.fit(can);
            match can.structured_calls {
                true => call.arguments.make_object()?,
                false => call.spell_out_failure(),
            }
        }
        if !can.media_in_results {
            conversation.move_media_out_of_results();
        }
        let unread = conversation.media().find(|it| !(can.reads)(it, platform));
        unread.map_or(Ok(()), |media| Err(media.refusal()))
    }

    fn prepare_schemas(
        &mut self,
        can: &Capabilities,
        target: &Target<'_>,
        drops: &mut Drops<'_>,
    ) -> Result {
        let mut schemas = Schemas {
            subset: can.schemas,
            totals: Totals::default(),
            drops,
        };
        match &mut self.format {
            Some(OutputFormat::Schema { schema, strict, .. }) if can.lax_formats => {
                *strict = *strict && schemas.enforce(schema, true, "strict")?;
            }
            Some(OutputFormat::Schema { schema, strict, .. }) => {
                let is_kept = schemas.enforce(schema, *strict, self.names.format)?;
                self.format.take_if(|_| !is_kept);
            }
            Some(OutputFormat::AnyJson) if !can.lax_formats => {
                schemas.drops.refuse(self.names.format)?;
                self.format = None;
            }
            Some(OutputFormat::AnyJson) if can.schemas == Subset::OpenAi => {
                self.conversation.ask_for_json();
            }
            _ => {}
        }
        // The tools that must be strict go first, since a request may hold only so many.
        for tool in &mut self.tools.list {
            if tool.strict == Strict::Yes
                && !schemas.enforce(&mut tool.parameters, true, "strict")?
            {
                tool.strict = Strict::No;
            }
        }
        for tool in &mut self.tools.list {
            let has_refused_union = tool.has_root_union && !can.root_unions;
            let mut stays = || schemas.fit(&mut tool.parameters, Some(false)).is_ok();
            if tool.strict == Strict::IfPossible
                && (has_refused_union || !target.takes_implied_strict || !stays())
            {
                tool.strict = Strict::No;
                schemas.drops.add("strict");
            }
            if has_refused_union {
                if std::mem::replace(&mut tool.strict, Strict::No) == Strict::Yes {
                    schemas.drops.refuse("strict")?;
                }
                let flat = Tree::parse(&tool.parameters).map(|it| without_root_union(it.root()));
                tool.parameters = flat.unwrap_or_default().into();
                schemas.drops.add(ROOT_UNION);
            } else if !tool.has_properties && can.schemas == Subset::OpenAi {
                // OpenAI refuses an object without the keyword, which constrains nothing.
                tool.parameters = json::set(&tool.parameters, "properties", "{}").into();
            }
        }
        Ok(())
    }
}

struct Schemas<'d, 't> {
    subset: Subset,
    totals: Totals,
    drops: &'d mut Drops<'t>,
}

impl Schemas<'_, '_> {
    /// Makes `schema` one that the target enforces. Gives `false` if it cannot be, and the user
    /// lets the `guarantee` go. A schema that is not `strict` promises none of its keywords.
    fn enforce(
        &mut self,
        schema: &mut Cow<'_, str>,
        strict: bool,
        guarantee: &str,
    ) -> Result<bool> {
        let fault = match self.fit(schema, (!strict).then_some(true)) {
            Ok(()) => return Ok(true),
            Err(fault) => fault,
        };
        let refusal = match (self.drops.refuse(guarantee), fault) {
            (Ok(()), _) => return Ok(false),
            (Err(_), Unenforceable::Keyword(keyword)) => Ineligible::unless_dropped(&keyword)
                .explained(format_args!("in a schema under `{guarantee}`")),
            (Err(refusal), Unenforceable::Shape(shape)) => {
                refusal.explained(format_args!("for a schema with {shape}"))
            }
        };
        Err(refusal)
    }

    /// Brings `schema` within the subset. With `may_drop`, either all or none of the keywords
    /// outside the subset can be left out. Without it, only those that the user allows by name can.
    fn fit(
        &mut self,
        schema: &mut Cow<'_, str>,
        may_drop: Option<bool>,
    ) -> std::result::Result<(), Unenforceable> {
        let may_drop = |keyword: &str| may_drop.unwrap_or(self.drops.allowed(keyword).is_some());
        let (fitted, dropped) = enforceable(schema, self.subset, &mut self.totals, &may_drop)?;
        dropped.iter().for_each(|keyword| self.drops.add(keyword));
        *schema = fitted.into();
        Ok(())
    }
}
