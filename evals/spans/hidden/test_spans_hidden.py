import unittest

from spans import merge


class Edges(unittest.TestCase):
    def test_a_span_within_another(self):
        self.assertEqual(merge([(1, 9), (2, 3)]), [(1, 9)])

    def test_the_argument_stays(self):
        spans = [(5, 6), (1, 2)]
        merge(spans)
        self.assertEqual(spans, [(5, 6), (1, 2)])
