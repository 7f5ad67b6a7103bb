//! Every recipe of the manual, run as it is written there.

use anyhow::{Context, Result};

use crate::{check, script};

const PAGE: &str = include_str!("../../../../docs/faults.md");

fn block<'a>(section: &'a str, language: &str) -> Result<&'a str> {
    let (_, rest) = section.split_once(&format!("```{language}\n")).context("no such block")?;
    Ok(rest.split_once("```").context("the block has no end")?.0)
}

fn sections() -> impl Iterator<Item = &'static str> {
    PAGE.split_once("\n## Recipes\n").expect("the page has recipes").1.split("\n### ")
}

/// The shell functions that the recipes share.
pub fn prelude() -> Result<&'static str> {
    block(sections().next().context("no prelude")?, "sh")
}

fn follow(recipe: &str) -> Result<()> {
    let text = format!("{}{}", prelude()?, block(recipe, "sh")?);
    let lint = format!("shellcheck --shell=sh --exclude=SC2317 - <<'RECIPE'\n{text}RECIPE\n");
    check(&script(&(lint + &text))?, block(recipe, "text")?)
}

#[test]
fn every_recipe_prints_what_the_page_says() {
    let recipes: Vec<_> = sections().skip(1).collect();
    assert!(recipes.len() >= 11);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = recipes.iter().map(|it| (it, scope.spawn(|| follow(it)))).collect();
        let failure = |(recipe, thread): (&&str, std::thread::ScopedJoinHandle<'_, Result<()>>)| {
            Some(format!("{}: {:#}", recipe.lines().next()?, thread.join().unwrap().err()?))
        };
        running.into_iter().filter_map(failure).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
