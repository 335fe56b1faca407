import os
import sys

from compose import PATH
from services import check_services


def test_the_services_start_and_work_together(tmp_path):
    check_services({"PATH": PATH, "PYTHONPATH": os.pathsep.join(sys.path)}, tmp_path, with_demo=True)
