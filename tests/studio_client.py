"""Label Studio's REST API as plain JSON, for tests that play a person or check what was stored."""

from maskloop.studio.api import Studio
from maskloop.studio.tasks import Tasks


class StudioClient(Studio):
    def project(self, project_id):
        return self.request("GET", f"/api/projects/{project_id}/")

    def all_tasks(self, project_id, fields="id,data"):
        return Tasks(self, project_id).find_all(fields=fields)

    def tasks(self, project_id, ids):
        return Tasks(self, project_id).read(ids)
