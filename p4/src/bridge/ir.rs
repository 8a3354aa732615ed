//! The typed tree that `p4c-ebpf --toJSON` writes after its front end. It has no line numbers.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::text::replace;

pub struct Ir {
    root: Value,
}

/// A node that occurs twice is written out once, and after that only by its number.
pub struct Index<'a> {
    root: &'a Value,
    nodes: HashMap<u64, &'a Value>,
}

/// What a node lacks is a null node, and reads as empty.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    value: &'a Value,
    index: &'a Index<'a>,
}

impl Ir {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        // Constants can be too large for JSON's numbers.
        let json = replace(json, r#"(?m)^( *"value" : )(-?\d+)"#, r#"$1"$2""#);
        let mut reader = serde_json::Deserializer::from_str(&json);
        reader.disable_recursion_limit();
        Ok(Self { root: Value::deserialize(&mut reader)? })
    }

    pub fn index(&self) -> Index<'_> {
        let (mut nodes, mut pending) = (HashMap::new(), vec![&self.root]);
        while let Some(value) = pending.pop() {
            if let (Some(id), Some(_)) = (value["Node_ID"].as_u64(), value.get("Node_Type")) {
                nodes.insert(id, value);
            }
            pending.extend(value.as_object().into_iter().flat_map(|object| object.values()));
            pending.extend(value.as_array().into_iter().flatten());
        }
        Index { root: &self.root, nodes }
    }
}

impl Index<'_> {
    pub fn root(&self) -> Node<'_> {
        Node { value: self.root, index: self }
    }
}

impl<'a> Node<'a> {
    fn at(self, value: &'a Value) -> Self {
        let whole = value["Node_ID"].as_u64().and_then(|id| self.index.nodes.get(&id));
        Self { value: whole.unwrap_or(&value), ..self }
    }

    /// `path` is keys with dots between them.
    pub fn get(self, path: &str) -> Self {
        path.split('.').fold(self, |node, key| node.at(&node.value[key]))
    }

    pub fn list(self, path: &str) -> Vec<Self> {
        let items = self.get(path).value["vec"].as_array();
        items.into_iter().flatten().map(|item| self.at(item)).collect()
    }

    pub fn text(self, path: &str) -> &'a str {
        self.get(path).value.as_str().unwrap_or_default()
    }

    pub fn flag(self, path: &str) -> bool {
        *self.get(path).value == true
    }

    pub fn kind(self) -> &'a str {
        self.text("Node_Type")
    }

    pub fn name(self) -> &'a str {
        self.text("name")
    }

    /// Of a constant; a negative one in two's complement.
    pub fn number(self) -> Option<u128> {
        let digits = self.text("value");
        digits.parse().ok().or_else(|| digits.parse::<i128>().ok().map(|signed| signed as u128))
    }

    /// The expressions of a call's arguments.
    pub fn arguments(self) -> Vec<Self> {
        self.list("arguments").into_iter().map(|argument| argument.get("expression")).collect()
    }

    pub fn annotation(self, name: &str) -> Option<Self> {
        self.list("annotations.annotations").into_iter().find(|it| it.name() == name)
    }

    /// The name for the control plane, which inlining and renaming leave alone.
    pub fn external_name(self) -> &'a str {
        let given = self.annotation("name").and_then(|name| name.list("expr").pop());
        given.map_or(self.name(), |literal| literal.text("value"))
    }

    /// The top-level declaration of that name.
    pub fn declaration(self, name: &str) -> Option<Self> {
        self.at(self.index.root).list("objects").into_iter().find(|it| it.name() == name)
    }

    /// This type without the names that stand for it.
    pub fn resolved(self) -> Self {
        match self.kind() {
            "Type_Name" => self.declaration(self.text("path.name")).map_or(self, Self::resolved),
            "Type_Typedef" | "Type_Newtype" => self.get("type").resolved(),
            "Type_Specialized" => self.get("baseType").resolved(),
            _ => self,
        }
    }

    /// The type of this expression or declaration, as it was written.
    pub fn written_type(self) -> Self {
        // p4c leaves out the types of what it has renamed or made in its last passes.
        let declaration = match (self.get("type").kind(), self.kind()) {
            ("Type_Unknown", "PathExpression") => {
                let mut all = self.at(self.index.root).descendants().into_iter();
                all.find(|it| {
                    ["Declaration_Variable", "Parameter"].contains(&it.kind())
                        && it.name() == self.text("path.name")
                })
            }
            ("Type_Unknown", "Member") => {
                let mut fields = self.get("expr").type_of().list("fields").into_iter();
                fields.find(|field| field.name() == self.text("member"))
            }
            _ => None,
        };
        declaration.unwrap_or(self).get("type")
    }

    pub fn type_of(self) -> Self {
        self.written_type().resolved()
    }

    /// The width of this expression or declaration, if it is a `bit<>` or an `int<>`.
    pub fn bits(self) -> Option<u32> {
        match self.type_of() {
            numbered if numbered.kind() == "Type_SerEnum" => numbered.bits(),
            other => other.get("size").value.as_u64().map(|size| size as u32),
        }
    }

    /// As C has it, if this is a variable or a part of one with constant indices.
    pub fn place(self) -> Option<String> {
        match self.kind() {
            "PathExpression" => Some(self.text("path.name").into()),
            "Member" => Some(format!("{}.{}", self.get("expr").place()?, self.text("member"))),
            "ArrayIndex" => {
                Some(format!("{}[{}]", self.get("left").place()?, self.get("right").number()?))
            }
            _ => None,
        }
    }

    /// This node and all below it, but for types, which refer to earlier forms of the program.
    pub fn descendants(self) -> Vec<Self> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            let members = node.value.as_object().into_iter().flatten();
            let children = members.filter(|(key, _)| *key != "type").map(|(_, value)| value);
            let items = node.value.as_array().into_iter().flatten();
            pending.extend(children.chain(items).rev().map(|value| self.at(value)));
            found.extend((!node.kind().is_empty()).then_some(node));
        }
        found
    }
}
