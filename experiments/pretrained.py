"""Pretrained models from huggingface.co, for the experiments whose names begin with pretrained.

They need `pip install '.[pretrained]'`, and are run from the repository's root.
"""

from torch import nn
from transformers import (
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

RESNET = "microsoft/resnet-18"
DISTILBERT = "distilbert/distilbert-base-uncased"
DISTILGPT2 = "distilbert/distilgpt2"


def resnet(shape, classes):
    """All of it is fine-tuned, under a new head."""
    return AutoModelForImageClassification.from_pretrained(
        RESNET, num_labels=classes, ignore_mismatched_sizes=True
    )


def tokenizer(texts):
    return AutoTokenizer.from_pretrained(DISTILBERT)(texts, truncation=True)["input_ids"]


class DistilBertWithLora(nn.Module):
    """Only the adapters of rank 8 and the head are trained."""

    def __init__(self, tokens, classes):
        from peft import LoraConfig, get_peft_model

        super().__init__()
        base = AutoModelForSequenceClassification.from_pretrained(DISTILBERT, num_labels=classes)
        adapters = LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["q_lin", "v_lin"])
        self.network = get_peft_model(base, adapters)

    def forward(self, tokens):
        return self.network(input_ids=tokens, attention_mask=tokens != 0)


def gpt2_tokenizer(texts):
    """Number 0 is padding here, and GPT-2's "!", so that becomes a full stop."""
    texts = [text.replace("!", ".") for text in texts]
    return AutoTokenizer.from_pretrained(DISTILGPT2)(texts, truncation=True)["input_ids"]


class Gpt2(nn.Module):
    """All of distilgpt2 is fine-tuned, under a new head and without dropout."""

    DROPOUT = 0.0

    def __init__(self, tokens, classes):
        super().__init__()
        rates = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], self.DROPOUT)
        self.network = AutoModelForSequenceClassification.from_pretrained(
            DISTILGPT2, num_labels=classes, pad_token_id=0, **rates
        )

    def forward(self, tokens):
        return self.network(input_ids=tokens, attention_mask=tokens != 0)


class Gpt2WithDropout(Gpt2):
    DROPOUT = 0.1
