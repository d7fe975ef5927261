//! From a prompt to tokens, through the model's chat template.

use crate::files::Files;
use anyhow::{Context, Result, anyhow};
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::Value;
use tokenizers::Tokenizer;

pub struct Text {
    pub tokenizer: Tokenizer,
    /// The contents of `tokenizer_config.json`.
    settings: Value,
    template: String,
}

impl Text {
    pub fn load(files: &Files) -> Result<Self> {
        let mut tokenizer: Tokenizer = files
            .text("tokenizer.json")?
            .parse()
            .map_err(|why| anyhow!("tokenizer.json is not valid: {why}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|why| anyhow!(why))?;
        let settings = files.json("tokenizer_config.json")?;
        let template = match settings["chat_template"].as_str() {
            Some(template) => template.into(),
            None => files.text("chat_template.jinja").context("it has no chat template")?,
        };
        Ok(Self { tokenizer, settings, template })
    }

    /// The text of a special token, such as `eos_token`.
    pub fn special(&self, key: &str) -> Option<&str> {
        self.settings[key].as_str().or(self.settings[key]["content"].as_str())
    }

    /// The tokens of a conversation in which the user has said `prompt`, and the model is about to reply.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        let variables = context! {
            messages => [context! { role => "user", content => prompt }],
            add_generation_prompt => true,
            bos_token => self.special("bos_token").unwrap_or_default(),
            eos_token => self.special("eos_token").unwrap_or_default(),
        };
        let text =
            jinja.render_str(&self.template, variables).context("the chat template has failed")?;
        Ok(self
            .tokenizer
            .encode(text, false)
            .map_err(|why| anyhow!("cannot tokenise the prompt: {why}"))?
            .get_ids()
            .into())
    }
}
