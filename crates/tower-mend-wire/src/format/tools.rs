//! The tools that a request offers, for checking the model's calls against them.

use crate::json::{self, Object};

/// The tools that the model may call.
#[derive(Debug, Default)]
pub struct OfferedTools {
    /// Those that the request names. Two in different namespaces can have the same name.
    pub tools: Vec<OfferedTool>,
    /// The request also offers tools that it does not name, such as those of a stored prompt.
    pub has_others: bool,
}

/// One tool.
#[derive(Debug)]
pub struct OfferedTool {
    /// The name that its calls have.
    pub name: String,
    /// The JSON Schema of its arguments, if it has one.
    pub schema: Option<String>,
}

impl OfferedTools {
    /// Adds the tool that `declaration` names, whose schema is its member `schema`.
    pub(crate) fn add(&mut self, declaration: &Object<'_>, schema: &str) {
        let schema = declaration.get(schema).map(str::to_owned);
        match declaration.string("name") {
            Some(name) => self.tools.push(OfferedTool { name, schema }),
            None => self.has_others = true,
        }
    }
}

/// The objects in a JSON `list`. Gemini also takes one object in place of a list.
pub(crate) fn objects(list: Option<&str>) -> impl Iterator<Item = Object<'_>> {
    let elements = json::elements(list.unwrap_or_default()).into_iter();
    let single = list.filter(|list| list.starts_with('{'));
    elements.chain(single).filter_map(Object::parse)
}
