import unittest

from spans import merge


class Spans(unittest.TestCase):
    def test_an_overlap(self):
        self.assertEqual(merge([(1, 3), (2, 5)]), [(1, 5)])
