//! The blocks of a program, and what in them cannot become a stage.

use super::ir::Node;
use super::lower::is_odd;
use super::text::pattern;

const MODELS: &str = "shunt runs programs for ebpf_model.p4 and xdp_model.p4";
const EXTERNS: [&str; 7] = [
    "verify",
    "csum_replace2",
    "csum_replace4",
    "ebpf_ipv4_checksum",
    "BPF_KTIME_GET_NS",
    "shunt_send_to_linux",
    "shunt_send_to_socket",
];

pub struct Refusal {
    /// A pattern for the place in the source, since p4c's tree does not have it.
    pub near: Option<String>,
    pub why: String,
}

impl Refusal {
    pub fn near(word: &str, why: impl Into<String>) -> Self {
        Self::at(&format!(r"\b{}\b", regex_lite::escape(word)), why)
    }

    pub fn at(pattern: &str, why: impl Into<String>) -> Self {
        Self { near: Some(pattern.into()), why: why.into() }
    }

    /// For output that is not as version 1.2.4 writes it.
    pub fn unfamiliar(part: &str) -> Self {
        format!("p4c-ebpf wrote {part} in an unfamiliar form; version 1.2.4.8 is known to work")
            .into()
    }
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        Self { near: None, why }
    }
}

#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub root: Node<'a>,
    pub parser: Node<'a>,
    pub control: Node<'a>,
    /// Only xdp_model has one.
    pub deparser: Option<Node<'a>>,
}

/// Before p4c runs, whose complaints about such a program would not name the cause.
pub fn check_architecture(source: &str) -> Result<(), Refusal> {
    let include = r#"(?m)^[ \t]*#\s*include\s*[<"](\w+/)*(v1model|psa|pna|t2?na|ubpf_model)\.p4"#;
    match pattern(include).captures(source) {
        Some(found) => {
            let why = format!("the architecture {} is not supported; {MODELS}", &found[2]);
            Err(Refusal::at(include, why))
        }
        None => Ok(()),
    }
}

pub fn parameter(block: Node<'_>, place: usize) -> &str {
    block.list("type.applyParams.parameters").get(place).map_or("", |it| it.name())
}

impl<'a> Program<'a> {
    pub fn of(root: Node<'a>) -> Result<Self, Refusal> {
        let main = root.declaration("main").ok_or_else(|| {
            "it has no main, such as `ebpfFilter(parser(), control()) main;`".to_owned()
        })?;
        let block = |argument: &Node<'a>| match argument.kind() {
            "PathExpression" => root
                .declaration(argument.text("path.name"))
                .map_or(*argument, |instance| instance.type_of()),
            _ => argument.get("constructedType").resolved(),
        };
        let blocks: Vec<Node<'a>> = main.arguments().iter().map(block).collect();
        match (main.type_of().name(), &blocks[..]) {
            ("ebpfFilter", &[parser, control]) => {
                Ok(Self { root, parser, control, deparser: None })
            }
            ("xdp", &[parser, control, last]) => {
                Ok(Self { root, parser, control, deparser: Some(last) })
            }
            (other, _) => Err(Refusal::near(
                "main",
                format!("the package {other} is not supported; {MODELS}"),
            )),
        }
    }

    /// The variable that holds the headers in the C.
    pub fn headers(self) -> &'a str {
        parameter(self.parser, 1)
    }

    pub fn code(self) -> Vec<Node<'a>> {
        [self.parser.descendants(), self.control.descendants()].concat()
    }

    pub fn calls(self, function: &str) -> bool {
        self.code().iter().any(|node| node.text("method.path.name") == function)
    }

    /// Refuses what p4c-ebpf accepts, but translates wrongly or into invalid C.
    pub fn check(self) -> Result<(), Refusal> {
        let locals = self.control.list("controlLocals");
        let is_action = |name: &str| locals.iter().any(|local| local.name() == name);
        for node in self.code() {
            let (function, method) = (node.text("method.path.name"), node.text("method.member"));
            if !function.is_empty() && !EXTERNS.contains(&function) && !is_action(function) {
                return Err(Refusal::near(function, format!("shunt has no extern {function}")));
            }
            if ["push_front", "pop_front"].contains(&method) {
                return Err(Refusal::near(method, format!("{method} is not supported")));
            }
            check_node(node)?;
        }
        Ok(())
    }
}

fn check_node(node: Node<'_>) -> Result<(), Refusal> {
    let unsupported = |near, what| Err(Refusal::at(near, format!("{what} not supported")));
    let operands = match node.kind() {
        "P4ValueSet" => return unsupported(r"\bvalue_set\b", "value_set is"),
        "SwitchStatement" if node.text("expression.member") != "action_run" => {
            let why = "switch works only on a table's action_run; use if";
            return Err(Refusal::at(r"\bswitch *\([^(){]*\)", why));
        }
        "MethodCallExpression"
            if node.text("method.member") == "advance"
                && node.arguments().iter().any(|bits| bits.number().is_none()) =>
        {
            return unsupported(r"\badvance *\( *[a-z(]", "advance() by a variable is");
        }
        "P4Table" | "P4Action" | "Declaration_Instance"
            if !pattern(r"^[\w.]+$").is_match(node.external_name()) =>
        {
            let why = "a @name must have only letters, digits, `_` and `.`";
            return Err(Refusal::at(r#"@name *\( *"[\w.]*[^\w."]"#, why));
        }
        "AddSat" | "SubSat" => return unsupported(r"\|[-+]\|", "saturating arithmetic is"),
        "Member" if node.type_of().kind() == "Type_HeaderUnion" => {
            return unsupported(r"\bheader_union\b", "header_union is");
        }
        "Member" if ["XDP_TX", "XDP_REDIRECT"].contains(&node.text("member")) => {
            let why = "a stage cannot choose the port; end with XDP_PASS or XDP_DROP";
            return Err(Refusal::near(node.text("member"), why));
        }
        "Declaration_Instance" if node.type_of().name() != "CounterArray" => {
            let name = node.type_of().name();
            return Err(Refusal::near(name, format!("shunt has no extern {name}")));
        }
        "Member" | "PathExpression"
            if node.type_of().flag("isSigned") && node.bits().is_some_and(is_odd) =>
        {
            let near = format!(r"\bint< *{} *>", node.bits().unwrap_or_default());
            return Err(Refusal::at(&near, "an int<> must have 8, 16, 32 or 64 bits"));
        }
        "AssignmentStatement" | "Mask" | "Range" => Vec::new(),
        "SelectExpression" => node.list("select.components"),
        _ => ["left", "right", "expr", "e0"].map(|key| node.get(key)).into(),
    };
    let is_wide =
        |it: &&Node<'_>| it.kind() != "Constant" && it.bits().is_some_and(|bits| bits > 64);
    match operands.iter().find(is_wide) {
        Some(wide) => {
            let name = wide.place().unwrap_or_else(|| "a value".into());
            let last = regex_lite::escape(name.rsplit('.').next().unwrap_or_default());
            let why = format!(
                "{name} is wider than 64 bits, so it can only be copied or be a table's key; \
                 declare it as several fields to compare or to compute"
            );
            Err(Refusal::at(
                &format!(
                    r"(?:[=!]=|\(bit<\d+>\)|select *\() *[\w.]*\b{last}\b|\.{last} *(?:[=!]=|\[)"
                ),
                why,
            ))
        }
        None => Ok(()),
    }
}
