//! Has the C compiler compare each declaration with the installed headers.

use std::io::Write;
use std::process::{Command, Output, Stdio};

pub(crate) struct Type {
    pub tag: &'static str,
    /// For a type with no tag in C: the outermost type, then the members that lead to it.
    pub place: &'static [&'static str],
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

pub(crate) struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

pub(crate) const fn size_of_field<T, F>(_select: fn(&T) -> *const F) -> usize {
    size_of::<F>()
}

macro_rules! gather {
    ($($module:ident)*) => {
        const TYPES: &[&[Type]] = &[$(crate::$module::types::ALL),*];
        const CONSTANTS: &[&[(&str, i128)]] = &[$(crate::$module::constants::ALL),*];
    };
}
gather!(cm context cq device memory path port qp srq work);

impl Type {
    fn c_name(&self) -> String {
        let [parent, members @ ..] = self.place else { return self.tag.to_owned() };
        let mut tags = TYPES.iter().copied().flatten().map(|other| other.tag);
        let parent = tags.find(|tag| tag.ends_with(&format!(" {parent}"))).unwrap();
        format!("__typeof__((({parent} *)0)->{})", members.join("."))
    }

    fn claims(&self) -> Vec<String> {
        let name = self.c_name();
        let mut claims = vec![
            format!("sizeof({name}) == {}", self.size),
            format!("_Alignof({name}) == {}", self.align),
        ];
        for field in self.fields {
            let member = field.name.trim_end_matches('_');
            claims.push(format!("offsetof({name}, {member}) == {}", field.offset));
            claims.push(format!("sizeof((({name} *)0)->{member}) == {}", field.size));
        }
        claims
    }
}

fn compile(claims: impl Iterator<Item = String>) -> Output {
    let assertions: String =
        claims.map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")).collect();
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-fmax-errors=20", "-include", "rdma/rdma_cma.h", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(assertions.as_bytes()).unwrap();
    compiler.wait_with_output().unwrap()
}

fn assert_hold(claims: impl Iterator<Item = String>) {
    let output = compile(claims);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_size_and_offset_matches_the_headers() {
    assert_hold(TYPES.iter().copied().flatten().flat_map(Type::claims));
}

#[test]
fn every_constant_matches_the_headers() {
    let constants = CONSTANTS.iter().copied().flatten();
    assert_hold(constants.map(|(name, value)| format!("{name} == {value}ULL")));
}

#[test]
fn a_wrong_claim_is_caught() {
    let output = compile(["sizeof(struct ibv_sge) == 12".to_owned()].into_iter());
    assert!(String::from_utf8_lossy(&output.stderr).contains("static assertion failed"));
}
