import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fedsim
from fedsim.data import texts
from fedsim.data.images import pixel_columns, read_images
from fedsim.data.labels import label_columns, read_labels
from fedsim.data.table import Table
from tests.support import QUICK, pictures, pixel_table, reviews


def table(**columns):
    return Table.of_frame(pd.DataFrame(columns), "t.csv")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "faces" / "Ann").mkdir(parents=True)
    Image.new("RGB", (4, 6), (255, 0, 0)).save(tmp_path / "faces" / "Ann" / "Red.png")
    Image.new("L", (40, 30), 255).save(tmp_path / "faces" / "white.png")
    return tmp_path / "faces"


@pytest.mark.parametrize("name", ["Ann/Red.png", "ann\\red.PNG", "./Ann/Red.png", " Red.png "])
def test_a_folder_and_a_zip_of_it_give_the_same_pictures_however_names_are_typed(folder, name):
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder.parent))
    for source in (folder, folder.with_suffix(".zip")):
        read = read_images(table(File=[name, "white.png"]), source)
        assert read.shape == (2, 3, 6, 4)
        assert read.mean(axis=(2, 3)).tolist() == [[1, -1, -1], [1, 1, 1]]


def test_grey_large_deep_and_turned_pictures_are_read_as_they_look(folder):
    Image.fromarray(np.full((300, 200), 2**15, np.uint16)).save(folder / "deep.png")
    deep = read_images(table(file=["deep.png"]), folder)
    assert (deep.shape, deep.mean()) == ((1, 1, 64, 43), pytest.approx(0, abs=0.01))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(folder / "turned.jpg", exif=exif)
    assert read_images(table(file=["turned.jpg"]), folder).shape == (1, 1, 8, 4)
    assert read_images(table(file=["turned.jpg"]), folder, [5]).shape == (1, 1, 5, 5)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("text.png", "it is no picture"),
        ("cut.png", "truncated"),
        ("gone.png", "no such file"),
        ("../outside.png", "no such file"),
        ("twice.png", "could be A/twice.png or B/twice.png"),
        ("huge.png", "exceeds limit"),
        (None, "no such file"),
    ],
)
def test_a_bad_image_is_refused_with_its_row(folder, name, why, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(255, size=(40, 40), dtype=np.uint8))
    for path in ("cut.png", "../outside.png", "A/twice.png", "B/twice.png"):
        (folder / path).parent.mkdir(exist_ok=True)
        noise.save(folder / path)
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:300])
    (folder / "text.png").write_text("hello")
    Image.new("L", (60, 50)).save(folder / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    with pytest.raises(fedsim.InputError, match=f"row 2 of t.csv: .*{why}"):
        read_images(table(file=["white.png", name]), folder)


@pytest.mark.slow
@pytest.mark.usefixtures("shortcuts")
def test_a_run_on_image_files_equals_one_on_their_pixels(tmp_path):
    frame, pixels = pictures(rows=400)
    pixels[0, 0, :2] = 0, 255
    for at, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / f"{at}.png")
    settings = QUICK | {"rounds": 12, "method": "norm"}
    files = fedsim.run(
        frame.assign(file=[f"{at}.png" for at in range(400)]), images=tmp_path, **settings
    )
    columns = frame.join(pd.DataFrame(pixels.reshape(400, -1)).add_prefix("pixel"))
    assert files.trials == fedsim.run(columns, model="cnn", **settings).trials


def test_pixel_columns_are_ordered_by_number_and_must_make_a_square():
    frame = pixel_table(rows=5, side=4)
    shuffled = Table.of_frame(frame[sorted(frame)])
    assert np.argmax(pixel_columns(shuffled, shuffled.columns)) == np.argmax(frame.iloc[:, 2:])
    assert pixel_columns(shuffled, shuffled.columns[:-1]) is None


@pytest.mark.parametrize("empty", ["", "   ", None])
def test_an_empty_text_is_refused_with_its_row(empty):
    frame = reviews()
    frame.loc[6, "text"] = empty
    with pytest.raises(fedsim.InputError, match='text in column "text", row 7 of the DataFrame is'):
        fedsim.run(frame, **QUICK, text="text")


def test_the_model_cannot_read_the_property_as_text():
    with pytest.raises(fedsim.InputError, match='names "group", which the model must not see'):
        fedsim.run(reviews(), **QUICK, text="text,group")


def test_words_in_other_scripts_stay_whole_or_split_by_character():
    assert texts.words("नमस्ते दुनिया 你好 Straße", 9) == ["नमस्ते", "दुनिया", "你", "好", "strasse"]


@given(st.text(), st.integers(1, 20))
def test_only_blank_text_has_no_tokens(text, limit):
    tokens = texts.words(text, limit)
    assert len(tokens) <= limit
    assert not any(letter.isspace() for letter in "".join(tokens))
    assert tokens or not any(letter.isalnum() for letter in text)


def test_the_vocabulary_holds_the_commonest_tokens_of_the_fitted_rows():
    rows = [["b", "a", "a"], ["c", "a", "b"], ["test", "a"]]
    numbers, known = texts.number_tokens(rows, np.array([1, 0]), vocabulary=2)
    assert (numbers.tolist(), len(known)) == ([[3, 2, 2], [1, 2, 3], [1, 2, 0]], 4)
    assert texts.spelt(known, numbers[1]) == "[rare] a b"


def test_a_log_becomes_records_whose_items_are_whole_values():
    log = table(trip=[7, 8, 7], lat=[1.5, 1.5, 2.5], lon=[3, 3, 3], who=["a", "b", "a"])
    records, tokens = texts.gather_records(log, "trip", ["lat", "lon"], ["who"], 9)
    assert (records.frame.who.tolist(), tokens) == (["a", "b"], [["0", "1"], ["0"]])
    with pytest.raises(fedsim.InputError, match=r'"lat", row 3 .* same "trip"'):
        texts.gather_records(log, "trip", ["lon"], ["lat"], 9)


def test_columns_of_flags_give_the_first_that_is_set():
    flags = table(young=[1, 0, 1, 0], old=[0, 1, 1, 0], age=[3, 70, 9, 40])
    assert read_labels(flags, label_columns(flags, "Young, old")).codes.tolist() == [0, 1, 0, -1]
    with pytest.raises(fedsim.InputError, match='"age" holds other values'):
        read_labels(flags, ["young", "age"])
