"""Local stand-ins for what Flower's example apps would fetch from the model hub.

Each is a folder with the data set's name, which `datasets` reads in its place when it is offline.
"""

import io
import os
from importlib.resources import files
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_iris

SAMPLES = files("fedsim.data") / "samples"
ACCURACY = """
import datasets
import evaluate


class Accuracy(evaluate.Metric):
    def _info(self):
        columns = dict.fromkeys(["predictions", "references"], datasets.Value("int32"))
        return evaluate.MetricInfo("", "", datasets.Features(columns))

    def _compute(self, predictions, references):
        return {"accuracy": sum(map(int.__eq__, predictions, references)) / len(references)}
"""


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def census(app):
    table = pd.read_csv(SAMPLES / "adult.csv.gz")
    table.to_csv(_made(app / "scikit-learn/adult-census-income/train.csv"), index=False)


def iris(app):
    """With the one line that the app needs."""
    features, species = load_iris(return_X_y=True)
    names = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    table = pd.DataFrame(features, columns=names).assign(species=species)
    table.to_csv(_made(app / "hitorilabs/iris/train.csv"), index=False)
    client, fit = app / "sklearnexample/client_app.py", "model.fit(X_train, y_train)"
    hooked = f"X_train, y_train = fedsim.flower.rows(X_train, y_train); {fit}"
    client.write_text("import fedsim.flower\n" + client.read_text().replace(fit, hooked))


def pictures(app, rows=2_000):
    """The bundled MNIST in CIFAR-10's shape. Past its end, digits come again with other noise."""
    digits, rng = pd.read_csv(SAMPLES / "mnist.csv.gz", header=None), np.random.default_rng(0)
    labels = digits.pop(784).to_numpy()
    pixels = np.pad(digits.to_numpy().reshape(-1, 28, 28), [(0, 0), (2, 2), (2, 2)])
    columns = datasets.Features({"img": datasets.Image(), "label": datasets.Value("int64")})
    for split, count in (("train", rows), ("test", 200)):
        chosen, encoded = np.resize(rng.permutation(len(labels)), count), []
        for digit in pixels[chosen]:
            noisy = (digit[..., None] + rng.normal(0, 8, (32, 32, 3))).clip(0, 255)
            Image.fromarray(noisy.astype(np.uint8)).save(file := io.BytesIO(), "png")
            encoded.append({"bytes": file.getvalue()})
        made = datasets.Dataset.from_dict({"img": encoded, "label": labels[chosen]}, columns)
        made.to_parquet(_made(app / f"uoft-cs/cifar10/{split}.parquet"))


def reviews(app):
    """op_spam, an untrained BERT of two layers, and the metric."""
    from transformers import BertConfig, BertModel, BertTokenizer

    table = pd.read_csv(Path(os.environ["FEDSIM_DATA"]) / "op_spam/reviews.csv.gz")
    texts = table.text.str.split().str[:40].str.join(" ")
    made = pd.DataFrame({"text": texts, "label": pd.factorize(table.polarity)[0]})
    made.to_csv(_made(app / "stanfordnlp/imdb/train.csv"), index=False)
    words = texts.str.lower().str.findall(r"\w+").explode().value_counts().index[:2_000]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    model = app / "prajjwal1/bert-tiny"
    BertTokenizer({token: at for at, token in enumerate(tokens)}).save_pretrained(model)
    BertModel(
        BertConfig(
            vocab_size=len(tokens),
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=128,
        )
    ).save_pretrained(model)
    _made(app / "accuracy/accuracy.py").write_text(ACCURACY)
