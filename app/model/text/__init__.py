"""Text in any script as vectors: tokenization, TF-IDF and an unsupervised projection."""

from app.model.text.projection import TextProjection, TextProjectionState
from app.model.text.sparse import SparseRows
from app.model.text.vectorizer import TextVectorizer, TextVectorizerState

__all__ = ["SparseRows", "TextProjection", "TextProjectionState", "TextVectorizer", "TextVectorizerState"]
